"""The `auricle` command. Each subcommand is a module with a typer function `command`, or a typer `app`."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Annotated

import typer

from auricle.cli.console import print_message, route_messages
from auricle.core.errors import AuricleError, UsageError

COMMANDS = (
    "detect",
    "separate",
    "listen",
    "serve",
    "learn",
    "evaluate",
    "tune",
    "decode",
    "ensemble",
    "submit",
    "synth",
    "train",
    "sweep",
    "embed",
    "predict",
    "data",
)
SIGNAL_STATUS_BASE = 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 success, 1 an input failed, 2 usage error."""
    if argv is None:  # Garbage collection of the libraries' objects would take a tenth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # The search reads the metadata of every package.
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    with route_messages(arguments), _interrupt_on_sigterm() as sigterm_received:
        status = _run_command(arguments)
        if status == SIGNAL_STATUS_BASE + signal.SIGINT:
            print_message("Interrupted.")
            return SIGNAL_STATUS_BASE + signal.SIGTERM if sigterm_received.is_set() else status
    return status


def _run_command(arguments: list[str]) -> int:
    try:
        # Importing only the requested command keeps start-up short.
        app = _build_app(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
        return int(app(arguments, prog_name="auricle", standalone_mode=False) or 0)
    except KeyboardInterrupt:
        return SIGNAL_STATUS_BASE + signal.SIGINT
    except typer.TyperException as error:
        print_message(error.format_message())
        return error.exit_code
    except AuricleError as error:
        print_message(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        print_message(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
        return 1


@contextmanager
def _interrupt_on_sigterm() -> Iterator[threading.Event]:
    """Handle SIGTERM like Ctrl-C, so that `finally` blocks delete temporary files."""
    received = threading.Event()

    def raise_interrupt(*_: object) -> None:
        if not received.is_set():  # A repeated signal must not interrupt the cleanup.
            received.set()
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, raise_interrupt))
        yield received


def _build_app(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_parse_global_options)
    for name in names:
        module = import_module(f"auricle.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"auricle {version('auricle')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Tell which sounds occur in a home recording and when, and separate them."""
