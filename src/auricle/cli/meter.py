"""The terminal display of `auricle listen`."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style

from auricle.cli.console import create_console, escape_control_characters
from auricle.detection.detector import Detector
from auricle.live.messages import Announcement, Message, Reading, Status

BAR_WIDTH = 30
MIN_LEVEL_DBFS = -80
MAX_CLASS_ROWS = 12  # With the other lines, this fits a terminal of 24 rows.
MAX_RECENT_EVENTS = 6
RANK_DECAY = 0.98  # Per reading. It keeps a class visible for some seconds after its score has dropped.
BLUE, GREEN, RED, DIM = map(Style.parse, ("blue", "green", "red", "dim"))


class Meter:
    """Shows the level, the scores of the most active classes with their thresholds, and the latest events."""

    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self._thresholds = thresholds
        self._label_width = max(cell_len(escape_control_characters(label)) for label in ("Level", *thresholds))
        self._status_line = Segment("Connecting", DIM)
        self._reading: Reading | None = None
        self._peak_scores = dict.fromkeys(thresholds, 0.0)
        self._active_labels: set[str] = set()
        self._recent_events: deque[str] = deque(maxlen=MAX_RECENT_EVENTS)

    def send(self, message: Message) -> None:
        match message:
            case Reading():
                self._reading = message
                for label, score in message.scores.items():
                    self._peak_scores[label] = max(score, RANK_DECAY * self._peak_scores[label])
            case Status(state="online"):
                self._status_line = Segment("Listening. Ctrl-C stops.", GREEN)
            case Status():
                self._status_line = Segment(f"Offline since {message.time:%X}: {message.reason}", RED)
                self._reading = None
            case Announcement(offset=None):
                self._active_labels.add(message.label)
                self._add_event_line(message, message.onset, "started")
            case Announcement(offset=float(offset)):
                self._active_labels.discard(message.label)
                self._add_event_line(message, offset, f"ended after {offset - message.onset:.1f} s")

    def __rich__(self) -> Segments:
        """Return plain segments, because laying out a table takes more CPU time than detection."""
        lines = [[self._status_line], *self._render_bars(), *([Segment(line)] for line in tuple(self._recent_events))]
        return Segments(segment for line in lines for segment in (*line, Segment.line()))

    def _add_event_line(self, announcement: Announcement, position: float, description: str) -> None:
        time = f"{announcement.time:%X}" if announcement.time else f"{position:7.1f} s"
        self._recent_events.append(f"{time}  {escape_control_characters(announcement.label)} {description}")

    def _render_bars(self) -> Iterator[list[Segment]]:
        if (reading := self._reading) is None:
            return
        level_bar = _render_bar(1 - reading.level / MIN_LEVEL_DBFS, None, BLUE)
        yield [self._render_label("Level"), *level_bar, Segment(f"  {reading.level:.0f} dBFS")]
        for label in self._select_visible_labels(reading):
            score, threshold = reading.scores[label], self._thresholds[label]
            duration = reading.pending_durations.get(label)
            note = "on" if label in self._active_labels else f"{duration:.0f} s so far" if duration else ""
            bar = _render_bar(score, threshold, GREEN if score > threshold else BLUE)
            yield [self._render_label(label), *bar, Segment(f"  {score:.2f} "), Segment(note, GREEN)]
        if (hidden_count := len(reading.scores) - MAX_CLASS_ROWS) > 0:
            yield [Segment(f"and {hidden_count} more with lower scores", DIM)]

    def _select_visible_labels(self, reading: Reading) -> list[str]:
        """Rank by open event and then by recent score, but keep the model's order so that rows do not jump."""

        def get_rank(label: str) -> tuple[bool, float]:
            return label in self._active_labels or label in reading.pending_durations, round(
                self._peak_scores[label], 1
            )

        visible_labels = sorted(reading.scores, key=get_rank, reverse=True)[:MAX_CLASS_ROWS]
        return [label for label in reading.scores if label in visible_labels]

    def _render_label(self, label: str) -> Segment:
        return Segment(set_cell_size(escape_control_characters(label), self._label_width) + "  ")


@contextmanager
def show_meter(detector: Detector) -> Iterator[Meter]:
    meter = Meter({label: decoding.threshold for label, decoding in detector.decoding.items()})
    with Live(meter, console=create_console(), refresh_per_second=3, redirect_stdout=False):
        yield meter


def _render_bar(fraction: float, threshold: float | None, style: Style) -> list[Segment]:
    filled_width = min(max(round(fraction * BAR_WIDTH), 0), BAR_WIDTH)
    cells = ["━"] * filled_width + ["─"] * (BAR_WIDTH - filled_width)
    if threshold is not None:
        cells[min(int(threshold * BAR_WIDTH), BAR_WIDTH - 1)] = "┃"
    return [Segment("".join(cells[:filled_width]), style), Segment("".join(cells[filled_width:]), DIM)]
