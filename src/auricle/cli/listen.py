"""`auricle listen`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from auricle.cli.console import escape_control_characters, print_message, split_names
from auricle.cli.options import ChannelOption, ClassesOption, ModelsOption
from auricle.cli.rule_options import (
    ClipsOption,
    ClipsWithSpeechOption,
    HoldOffOption,
    MinDurationOption,
    MinLevelOption,
    ThresholdOption,
    check_clip_options,
    parse_event_rules,
)
from auricle.core.quantities import parse_duration

if TYPE_CHECKING:
    from auricle.detection.detector import Detector
    from auricle.live.messages import Output


def command(
    source: Annotated[
        str | None,
        Argument(help="A microphone's number or name, a stream's URL, a file, or - for WAV on standard input."),
    ] = None,
    list_devices: Annotated[bool, Option("--list-devices", metavar="", help="List the microphones.")] = False,
    mqtt: Annotated[
        str | None,
        Option(metavar="URL", help="A broker, as mqtt://USER@HOST or mqtts://. Password: $AURICLE_MQTT_PASSWORD."),
    ] = None,
    name: Annotated[
        str | None, Option(metavar="ROOM", help="The device name in Home Assistant.", show_default="the host name")
    ] = None,
    model: ModelsOption = None,
    classes: ClassesOption = None,
    threshold: ThresholdOption = None,
    hold_off: HoldOffOption = None,
    min_duration: MinDurationOption = None,
    min_level: MinLevelOption = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="Append events and outages as JSON lines.")] = None,
    clips: ClipsOption = None,
    clips_with_speech: ClipsWithSpeechOption = False,
    channel: ChannelOption = None,
    step: Annotated[
        str, Option(metavar="TIME", help="The interval between model runs. Longer uses less CPU.")
    ] = "0.5s",
    timeout: Annotated[str, Option(metavar="TIME", help="A source is offline after this long without audio.")] = "5s",
    ca_file: Annotated[
        Path | None, Option(metavar="FILE", exists=True, help="Trust these certificates for the broker and the stream.")
    ] = None,
) -> None:
    """Report sounds as they occur: a meter on a terminal, or JSON lines to a pipe."""
    if list_devices:
        _print_devices()
        return
    from auricle.live.listener import Listener
    from auricle.live.session import listen
    from auricle.loading import load

    check_clip_options(clips, clips_with_speech)
    step_seconds, timeout_seconds = parse_duration(step), parse_duration(timeout)
    rules = parse_event_rules(threshold=threshold, hold_off=hold_off, min_duration=min_duration, min_level=min_level)
    detector = load(*model or [], classes=split_names(classes), threads=1)
    listener = Listener(
        detector, rules=rules, clips=clips, clips_with_speech=clips_with_speech, channel=channel, step=step_seconds
    )
    with _open_outputs(listener.detector, log, mqtt, name, ca_file) as outputs, handle_stop_signals() as stop_event:
        announcements = listen(source, listener, outputs, timeout=timeout_seconds, ca_file=ca_file, stop=stop_event)
        with closing(announcements):
            for announcement in announcements:
                if not sys.stdout.isatty():
                    print(announcement.to_json(), flush=True)


def _print_devices() -> None:
    from auricle.live.sources.microphone import microphones

    devices = microphones()
    for device in devices:
        name, suffix = escape_control_characters(device.name), ", default" if device.is_default else ""
        print(f"{device.number:3}  {name}  ({device.sample_rate} Hz, {device.channel_count} in{suffix})")
    if not devices:
        print_message("No microphone is connected.")


@contextmanager
def _open_outputs(
    detector: "Detector", log_path: Path | None, mqtt_url: str | None, device_name: str | None, ca_file: Path | None
) -> Iterator[list["Output"]]:
    outputs: list[Output] = []
    with ExitStack() as stack:
        if log_path:
            from auricle.live.outputs.event_log import EventLog

            outputs.append(EventLog(log_path))
        if mqtt_url:
            from auricle.live.outputs.mqtt import MqttPublisher

            publisher = MqttPublisher(mqtt_url, detector.sound_classes.values(), device_name, ca_file)
            outputs.append(stack.enter_context(publisher))
        if sys.stdout.isatty():
            from auricle.cli.meter import show_meter

            outputs.append(stack.enter_context(show_meter(detector)))
        yield outputs


@contextmanager
def handle_stop_signals() -> Iterator[Event]:
    """Yield an event that SIGINT or SIGTERM sets, so that open events end and the queues drain."""
    stop_event = Event()

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def request_stop(*_: object) -> None:
        stop_event.set()
        restore_handlers()  # A second signal interrupts the shutdown.

    previous_handlers = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop_event
    finally:
        restore_handlers()
