"""`auricle serve`."""

import os
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message
from auricle.cli.listen import handle_stop_signals
from auricle.core.errors import UsageError

POLL_SECONDS = 0.2


def command(
    config: Annotated[Path | None, Argument(metavar="[CONFIG.toml]", help="Sources, rules and notifications.")] = None,
    source: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SOURCE",
            help="A microphone, a stream's URL, or a directory of recordings. Repeatable.",
            show_default="the default microphone",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="The directory of the history.", show_default="the user's data directory"),
    ] = None,
    host: Annotated[
        str | None, Option("--host", metavar="HOST", help="0.0.0.0 admits other devices.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, Option(metavar="N", help="0 selects a free port.", show_default="8750")] = None,
) -> None:
    """Keep the sound history of a home, with a web page, notifications and MQTT."""
    from auricle.serve.security import TOKEN_VARIABLE
    from auricle.serve.server import Server

    server = Server(config, sources=_parse_sources(source or []), data=data, host=host, port=port)
    with handle_stop_signals() as stop_event, server:
        print_message(f"Sources: {', '.join(server.service.runners) or 'none'}. Data: {server.service.config.data}")
        # A token that the user supplied is not printed, since a service manager logs standard output.
        print(server.url if os.environ.get(TOKEN_VARIABLE, "").strip() else server.login_url, flush=True)
        while not stop_event.is_set():  # A signal that another thread receives does not interrupt a blocking wait.
            time.sleep(POLL_SECONDS)


def _parse_sources(arguments: list[str]) -> dict[str, str] | None:
    sources: dict[str, str] = {}
    for argument in arguments:
        name, separator, source = (part.strip() for part in argument.partition("="))
        if not (name and separator) or "://" in name:  # The argument is not repeated: it may contain a password.
            raise UsageError("--source needs NAME=SOURCE, such as hall=rtsp://camera.local/stream.")
        if name in sources:
            raise UsageError(f"--source names {name!r} twice.")
        sources[name] = source
    return sources or None
