"""Parsing of delimited text as spreadsheets save it: any common delimiter, title lines, blank rows, decimal commas."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from auricle.core.classes import normalize_label
from auricle.core.errors import InputError

MAX_TABLE_BYTES = 128 * 2**20
MAX_HEADER_LINE = 30
DELIMITERS = "\t,;|"
TOTAL_ROW_NAMES = {"total", "totals", "total:", "sum", "grand total"}
# The normalised names that other tools use for each column, in order of preference.
COLUMN_ALIASES = {
    "filename": ("filename", "begin_path", "begin_file", "file_name", "file", "audio_file", "path", "filepath"),
    "onset": ("onset", "onset_s", "begin_time_s", "start_time_s", "start_time", "start_s", "start", "begin"),
    "offset": ("offset", "offset_s", "end_time_s", "end_time", "end_s", "end", "stop"),
    "event_label": ("event_label", "label", "annotation", "class", "event", "species", "common_name"),
    "event_labels": ("event_labels", "labels", "tags", "event_label", "label", "class"),
    "score": ("score", "confidence"),
    "duration": ("duration", "duration_s"),
    "file_offset": ("file_offset_s", "file_offset"),
}

NumberedRows = Iterable[tuple[int, list[str]]]


class Table:
    """Rows of text cells under a header. During iteration, errors name the current line."""

    def __init__(self, path: Path, header: Sequence[str], rows: NumberedRows, line_number: int = 0) -> None:
        self.path, self.header, self.line_number = path, [name.strip() for name in header], line_number
        self.column_names = [normalize_label(name) for name in self.header]
        self._rows = rows
        self._decimal_mark = ""

    def find_column(self, column: str) -> int | None:
        """Return the index of `column`, under any of its aliases."""
        for name in COLUMN_ALIASES.get(column, (column,)):
            if self.column_names.count(name) > 1:
                raise self.create_error(f"two columns are named {name}; remove one")
            if name in self.column_names:
                return self.column_names.index(name)
        return None

    def has_columns(self, *columns: str) -> bool:
        return all(self.find_column(column) is not None for column in columns)

    def iter_records(self, *columns: str | int | None) -> Iterator[list[str]]:
        """Yield each row's cells in `columns`, given by name or index. The cells of an absent column are empty."""
        indices = [self.find_column(column) if isinstance(column, str) else column for column in columns]
        for cells in self:
            yield ["" if index is None else cells[index] for index in indices]

    def __iter__(self) -> Iterator[list[str]]:
        width = len(self.header)
        try:
            for line_number, row in self._rows:
                self.line_number = line_number
                cells = [cell.strip() for cell in row] + [""] * (width - len(row))
                if any(cells[width:]):
                    raise self.create_error(f"{len(cells)} cells for {width} columns; quote cells with a delimiter")
                if cells[0].casefold() in TOTAL_ROW_NAMES:
                    raise self.create_error("this is a row of totals; remove it")
                if any(cells) and cells != self.header:  # Concatenated tables repeat their header.
                    yield cells[:width]
        except csv.Error as error:
            raise InputError(
                f"{self.path}, after line {self.line_number}: a quotation mark is misplaced ({error})."
            ) from error

    def parse_number(self, cell: str, field_name: str) -> float:
        decimal_mark = "," if "," in cell else "." if "." in cell else ""
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            problem = f"{cell!r} is not a plain number" if cell else "is missing"
            raise self.create_error(f"the {field_name} {problem}")
        if decimal_mark and self._decimal_mark not in ("", decimal_mark):
            raise self.create_error(
                f"{cell!r} is ambiguous: earlier numbers use the decimal mark {self._decimal_mark!r}"
            )
        self._decimal_mark = decimal_mark or self._decimal_mark
        return value

    def parse_text(self, cell: str, field_name: str) -> str:
        """Return a required cell without the prefix that protects it from evaluation as a spreadsheet formula."""
        if not cell:
            raise self.create_error(f"the {field_name} is missing")
        cell = cell.removeprefix("./")
        return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell

    def create_error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_number}: {problem}.")


def check_table_size(path: Path, size: int, max_size: int) -> None:
    if size > max_size:
        raise InputError(f"{path}: the table exceeds the limit of {max_size >> 20} MiB.")


def read_text(path: Path, max_size: int = MAX_TABLE_BYTES) -> str:
    check_table_size(path, path.stat().st_size, max_size)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(-1 if path.is_file() else max_size + 1)  # A sized read allocates the whole size.
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save the table as UTF-8 CSV or TSV.") from error
    check_table_size(path, len(text), max_size)  # The size of a pipe is unknown until it is read.
    return text


def find_table(path: Path, text: str, *layouts: Collection[str]) -> Table | None:
    """Return the table below the first line that names every column of one of the `layouts`."""
    lines = io.StringIO(text)
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            header = split_line(line, delimiter)
            is_raven = delimiter == "\t" and "Begin Time (s)" in header
            rows = (split_raven_rows if is_raven else split_rows)(lines, delimiter, line_number)
            table = Table(path, header, rows, line_number)
            if any(table.has_columns(*layout) for layout in layouts):
                return table
    return None


def parse_table(path: Path, text: str, columns: Collection[str]) -> Table:
    if (table := find_table(path, text, columns)) is None:
        raise create_header_error(path, columns)
    return table


def read_table(path: Path, *columns: str) -> Table:
    return parse_table(path, read_text(path), columns)


def create_header_error(path: Path, columns: Collection[str], hint: str = "") -> InputError:
    return InputError(
        f"{path}: no header names the columns ({', '.join(columns)}), separated by tabs, commas or semicolons.{hint}"
    )


def split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def split_rows(lines: Iterable[str], delimiter: str, line_offset: int = 0) -> NumberedRows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        yield line_offset + reader.line_num, row


def split_raven_rows(lines: Iterable[str], delimiter: str, line_offset: int) -> NumberedRows:
    """Raven writes quotation marks literally, but a spreadsheet that saves the table again quotes its cells."""
    for line_number, line in enumerate(lines, line_offset + 1):
        try:
            ((_, row),) = split_rows([line], delimiter)
        except csv.Error:
            row = line.split(delimiter)
        yield line_number, row
