"""Terminal output. Results go to standard output; progress and messages to standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING

from auricle.core.progress import Progress
from auricle.core.redaction import redact_credentials

if TYPE_CHECKING:
    from rich.console import Console

_command_arguments: list[str] = []


def create_console(*, stderr: bool = False) -> "Console":
    """Create a rich console that interprets no markup. The import is deferred because it is slow."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def escape_control_characters(text: str) -> str:
    """Escape line breaks and other control characters."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_message(message: str) -> None:
    """Print one line to standard error, with credentials masked."""
    print(escape_control_characters(redact_credentials(message, _command_arguments)), file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[str]], text_column_count: int) -> None:
    """Print the first `text_column_count` left-aligned and the rest right-aligned. Cells are never truncated."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        aligned = (
            cell.ljust(widths[i]) if i < text_column_count else cell.rjust(widths[i]) for i, cell in enumerate(row)
        )
        print("  ".join(aligned).rstrip())


def split_names(values: Sequence[str] | None) -> list[str] | None:
    """Split the values of a repeatable, comma-separated option such as `--classes Dog,Cat`."""
    return [name.strip() for name in ",".join(values).split(",") if name.strip()] if values else None


@contextmanager
def show_progress_bar(description: str) -> Iterator[Progress]:
    """Yield a `(done, total)` callback. The bar is transient, and shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress as ProgressBar

    with ProgressBar(console=create_console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def route_messages(arguments: Sequence[str]) -> Iterator[None]:
    """Print the library's log records, and mask the passwords of `arguments` in every message."""
    logger, handler = logging.getLogger("auricle"), NoticeHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    _command_arguments[:] = arguments
    try:
        yield
    finally:
        _command_arguments.clear()
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
