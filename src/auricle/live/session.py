"""Connects a source, a listener and its outputs."""

from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from threading import Event

from auricle.detection.clips import Clip
from auricle.live.capture import Capture, CapturedBlock
from auricle.live.listener import Listener
from auricle.live.messages import Announcement, Message, Output
from auricle.live.outputs.dispatcher import Dispatcher
from auricle.live.sources.factory import create_source

TIMEOUT_SECONDS = 5.0


def listen(
    source: str | Path | None = None,
    listener: Listener | None = None,
    outputs: Sequence[Output] = (),
    *,
    timeout: float = TIMEOUT_SECONDS,
    ca_file: str | Path | None = None,
    stop: Event | None = None,
) -> Generator[Announcement, None, None]:
    """Yield the starts and ends of events, until the source ends permanently or `stop` is set.

    `source` is a microphone's number or name, a URL, a file, or "-" for standard input. It is offline after `timeout`
    seconds without audio. Each of `outputs` receives every `Message` on a thread of its own.
    """
    listener, stop = listener or Listener(), stop or Event()
    audio_source = create_source(source, listener.channel, timeout, ca_file)
    listener.source_name = listener.source_name or audio_source.name
    listener.recording_start_time = audio_source.start_time
    dispatcher = Dispatcher(outputs, listener.clip_recorder)

    def dispatch_messages(messages: Sequence[Message | Clip]) -> list[Announcement]:
        # Only a live source can lose audio by waiting for a full queue.
        dispatcher.dispatch_messages(messages, None if audio_source.is_live else stop)
        return [message for message in messages if isinstance(message, Announcement)]

    with closing(dispatcher):
        try:
            with closing(iter(Capture(audio_source, max(timeout, audio_source.min_timeout), stop))) as items:
                for item in items:
                    if isinstance(item, CapturedBlock):
                        block, end_time = item.block, item.get_capture_time()
                        results = listener.process_chunk(block.samples, block.sample_rate, end_time)
                        yield from dispatch_messages([*results, listener.reading])
                    else:
                        status = listener.mute_monitor.filter_status(item)
                        yield from dispatch_messages([*listener.end_segment(), status])
        finally:
            final_announcements = dispatch_messages(listener.end_segment())  # Outputs are left with no open event.
    yield from final_announcements
