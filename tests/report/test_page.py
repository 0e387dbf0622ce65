"""The page. Tests of canvas drawing, pointer input, date formats, downloads and printing also run in Firefox."""

import subprocess
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from browser import ARROW_RIGHT, ENTER, run_in_all_browsers, wait_until
from report_inputs import CLASSES, DETECTIONS, create_recording, decode_events
from tone_model import generate_tones

import auricle
from auricle.core.classes import load_builtin_classes
from auricle.core.events import FrameScores
from auricle.report import Recording

BERLIN = ZoneInfo("Europe/Berlin")


def export_rows(page, selector="#export-all"):
    return page.download_rows(selector)


def wait_for_event_labels(page, expected):
    wait_until(lambda: page.get_texts("#events tbody .sound") == expected, f"the events {expected}")


def get_max_red(page, fraction):
    """The maximum red value in the spectrogram's column at `fraction` of the chart's width."""
    pixels = f"element.getContext('2d').getImageData({fraction} * element.width, 30, 1, 160).data"
    return max(page.map_elements("#chart", f"[...{pixels}]")[0][::4])


@pytest.fixture
def two_nights(tmp_path):
    """Three recordings with gaps. The second and third have the same clock time, as daylight saving ends."""
    barks = [("Dog", 2, 3, 0.9), ("Dog", 10, 12, 0.9), ("Dog", 80, 84, 0.9)]
    starts = [datetime(2026, 10, 23, 21, 59), datetime(2026, 10, 25, 2, 30), datetime(2026, 10, 25, 2, 30, fold=1)]
    return [
        create_recording(
            tmp_path / f"{index}.wav",
            barks,
            90,
            start_time=start.replace(tzinfo=BERLIN),
            levels_dbfs=[-30, -20 - index, -40],
        )
        for index, start in enumerate(starts)
    ]


@run_in_all_browsers
def test_lists_events_and_totals_and_draws_spectrogram(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "night.wav")])
    assert page.get_texts("#summary") == ["20.0 s · 2 events of 2 sounds"]
    assert page.get_rows("#events") == [
        ["0:02.0", "Dog", "1.0 s", "0.90"],
        ["0:08.0", "Running water", "6.0 s", "0.70"],
    ]
    assert page.get_rows("#totals") == [["Dog", "1", "1", "1.0 s"], ["Running water", "1", "1", "6.0 s"]]
    wait_until(lambda: get_max_red(page, 10 / 20) >= 240, "the spectrogram")
    assert get_max_red(page, 5 / 20) < 120


@pytest.mark.parametrize("width", [1200, 360])
def test_36_classes_show_only_detected_lanes_and_fit_viewport(open_report, tmp_path, width):
    classes = tuple(load_builtin_classes())
    recording = create_recording(tmp_path / "a.wav", classes=classes, name="long_name_" * 12, levels_dbfs=[-9, -8])
    page = open_report([recording], width=width, start=datetime(2026, 1, 1, 23, 59, 55))
    assert page.get_texts("#lanes li") == ["Dog", "Running water"]
    chart, lane = page.get_bounds("#chart"), page.get_bounds("#lanes li")
    page.drag_mouse((chart["x"] + chart["width"] * 2.5 / 20, lane["bottom"] - 8))
    assert page.get_texts("#status") == ["Dog · 23:59:57.0 · 1.0 s · score 0.90 · −9.0 dBFS"]  # noqa: RUF001
    page.click_element("#all-lanes")
    assert len(page.get_texts("#lanes li")) == len(classes)
    assert page.evaluate_script("document.documentElement.scrollWidth") <= width


def test_slider_gives_events_of_that_threshold(open_report, tmp_path):
    values = np.random.default_rng(0).random((400, 2), np.float32)
    scores = FrameScores(CLASSES, (np.arange(401) / 20).clip(max=19.98), values)
    recording = replace(create_recording(tmp_path / "a.wav"), scores=scores, events=decode_events(scores, 0.5))
    page = open_report([recording])
    for percent in (5, 37, 90):
        page.set_value("#threshold", percent)
        page.wait_for_text("#threshold-value", f"{percent / 100:.2f}")
        rows, expected = export_rows(page), decode_events(scores, percent / 100)
        assert [(row["event_label"], row["onset"], row["offset"]) for row in rows] == [
            (event.label, f"{event.onset:.3f}", f"{event.offset:.3f}") for event in expected
        ]
        assert [float(row["score"]) for row in rows] == pytest.approx([event.score for event in expected], abs=0.01)
    page.click_element("#reset")
    assert len(export_rows(page)) == len(recording.events)


def test_zoom_and_drag_filter_event_table(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "night.wav")])
    page.press_keys("+")
    wait_for_event_labels(page, ["Running water"])
    chart = page.get_bounds("#chart")
    page.drag_mouse((chart["left"] + 10, chart["y"] + 60), (chart["right"] - 10, chart["y"] + 60))
    wait_for_event_labels(page, ["Dog", "Running water"])
    assert page.get_texts("#play") == ["Play"]
    page.press_keys("++")
    page.wait_for_text("#events .empty", "No events in view.")


def test_zoom_centers_on_selected_event_and_export_states_its_scope(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "night.wav")])
    page.click_element("#events tbody tr")
    page.press_keys("++++")
    wait_for_event_labels(page, ["Dog"])
    assert page.get_texts("#events .toolbar button") == ["Export the 1 in view", "Export all 2 events as CSV"]
    assert [len(export_rows(page, selector)) for selector in ("#export-view", "#export-all")] == [1, 2]
    page.set_value("#events select", "1")
    assert page.get_texts("#export-all") == ["Export 1 Running water event as CSV"]
    assert [row["event_label"] for row in export_rows(page)] == ["Running_water"]


def test_keyboard_reaches_controls_and_keeps_focus(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "night.wav")])
    page.tab_to("#threshold")
    page.press_keys(ARROW_RIGHT + "N")
    page.wait_for_text("#threshold-value", "0.51")
    page.wait_for_text("#status", "Dog")
    page.tab_to("#events tr:last-child button")
    page.press_keys(ENTER + "+++")
    page.wait_for_text("#status", "Running water")
    wait_for_event_labels(page, ["Running water"])
    assert page.get_texts("#events button:focus") == ["0:08.0"]


def test_recording_under_one_hour_has_totals_per_minute(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "a.wav", [("Dog", 58, 63, 0.9), ("Dog", 130, 131, 0.9)], 150)])
    assert page.get_texts("#totals th.period") == ["0:00", "1:00", "2:00"]
    assert page.get_rows("#totals") == [["Dog", "2", "2", "6.0 s", "1 2.0 s", "0 3.0 s", "1 1.0 s"]]


def test_event_has_same_time_in_table_status_totals_and_export(open_report, tmp_path):
    recordings = [
        create_recording(tmp_path / "a.wav", []),
        create_recording(tmp_path / "b.wav", [("Dog", 59.95, 62, 1)], 70),
    ]
    page = open_report(recordings)
    page.press_keys("n")
    assert page.get_rows("#events")[0][0] == "0:59.9"
    assert page.get_texts("#status")[0].startswith("Dog · 0:59.9 · ")
    assert page.get_texts("#totals th.period") == ["a.wav 0:00", "b.wav 0:00", "1:00"]
    assert [cell[:1] for cell in page.get_texts("#totals td.period")] == ["", "1", "0"]
    assert export_rows(page)[0]["onset"] == "59.950"


def test_report_without_events_names_searched_classes(open_report, tmp_path):
    page = open_report([create_recording(tmp_path / "a.wav", [])])
    assert page.get_texts("#summary") == ["20.0 s · no events of Dog, Running water"]
    assert page.get_rows("#totals") == [["No events. Searched for: Dog, Running water."]]


def test_clock_times_follow_start_of_daylight_saving(open_report, tmp_path):
    recordings = [create_recording(tmp_path / "a.wav"), create_recording(tmp_path / "b.wav", DETECTIONS[:1])]
    page = open_report(recordings, start=datetime(2026, 3, 29, 1, 59, 50, tzinfo=BERLIN))
    assert page.get_texts("#totals th.period") == ["01:59", "03:00"]
    assert page.get_rows("#totals") == [
        ["Dog", "1", "2", "2.0 s", "1 1.0 s", "1 1.0 s"],
        ["Running water", "1", "1", "6.0 s", "1 2.0 s", "0 4.0 s"],
    ]
    assert [(row["filename"], row["onset"], row["time"]) for row in export_rows(page)] == [
        ("a.wav", "2.000", "2026-03-29T01:59:52.000+01:00"),
        ("a.wav", "8.000", "2026-03-29T01:59:58.000+01:00"),
        ("b.wav", "2.000", "2026-03-29T03:00:12.000+02:00"),
    ]
    page.click_element("#totals td:last-child button")
    wait_until(lambda: page.get_rows("#events") == [["03:00:12.0", "Dog", "1.0 s", "0.90", "b.wav"]])


@run_in_all_browsers
def test_nights_total_episodes_duration_and_loudest_level(open_report, two_nights):
    page = open_report(two_nights)
    assert [[cell.replace("\N{MINUS SIGN}", "-") for cell in row] for row in page.get_rows("#nights")] == [
        ["Day of Fri 23 Oct 2026 1 min recorded", "Dog", "1", "2", "3.0 s", "-20.0 dBFS"],
        ["Night of Fri 23 Oct 2026 30.0 s recorded", "Dog", "1", "1", "4.0 s", "-40.0 dBFS"],
        ["Night of Sat 24 Oct 2026 3 min recorded", "Dog", "4", "6", "14.0 s", "-21.0 dBFS"],
    ]
    assert page.get_texts("#totals th.period")[2:] == ["Sun 25 Oct 02:00 UTC+02:00", "02:00 UTC+01:00"]
    assert [(row["time"], row["level_dbfs"]) for row in export_rows(page)][1::3] == [
        ("2026-10-23T21:59:10.000+02:00", "-20.0"),
        ("2026-10-25T02:30:10.000+02:00", "-21.0"),
        ("2026-10-25T02:30:10.000+01:00", "-22.0"),
    ]
    page.set_value("#night-start", "21")
    assert [row[2] for row in page.get_rows("#nights")] == ["2", "4"]
    page.click_element("#chart")
    page.drag_mouse((600, page.get_bounds("#chart")["y"] + 60))
    page.wait_for_text("#status", "No audio was recorded")


@run_in_all_browsers
def test_printed_diary_lists_every_episode_regardless_of_zoom(open_report, two_nights):
    page = open_report(two_nights)
    page.press_keys("+++")
    command = ["pdftotext", "-layout", "-", "-"]
    text = " ".join(subprocess.run(command, input=page.print_pdf(), capture_output=True).stdout.decode().split())
    for expected in ("Noise diary", "Night of Sat 24 Oct 2026", "21:59:02 21:59:12 Dog 2 3.0 s", "02:31:20 UTC+01:00"):
        assert expected in text
    assert "Export" not in text


def test_damaged_file_is_listed_and_shifts_no_clock_time(open_report, tmp_path):
    damaged = Recording("b.wav", tmp_path / "b.wav", None, [], error="The file is empty.")
    first, last = (create_recording(tmp_path / name, DETECTIONS[:1]) for name in ("a.wav", "c.wav"))
    page = open_report([first, damaged, last], start=datetime(2026, 1, 1, 22, tzinfo=BERLIN))
    assert page.get_texts("#summary")[0].endswith("1 damaged file")
    assert page.get_rows("#recordings")[1][-1].startswith("The file is empty.")
    assert [row[0] for row in page.get_rows("#events")] == ["22:00:02.0", "22:00:42.0"]


def test_names_stay_text_in_page_and_export(open_report, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", '=1+1,"café"\t$data', "<!--<script>", "@sum", "-1"]
    label = "+<b>knock</b>"
    recording = create_recording(tmp_path / "a.wav", [(label, 2, 3, 0.9)], classes=(label,))
    page = open_report([replace(recording, name=name) for name in names])
    assert page.map_elements("#recordings .name", "element.textContent") == names
    assert page.get_texts("#lanes") == [label]
    rows = export_rows(page)
    assert [row["filename"] for row in rows] == [names[0], f"'{names[1]}", names[2], "'@sum", "'-1"]
    assert rows[0]["event_label"] == f"'{label}"
    page.set_value("#search", "CAFÉ")
    assert len(page.get_rows("#recordings")) == 1
    assert open_report([replace(recording, name=names[0])]).get_texts("h1") == [names[0]]


def test_empty_and_very_short_recordings_are_listed(open_report, tmp_path, tone_model):
    detector, recordings = auricle.load(tone_model), []
    for name, samples in {
        "empty": [],
        "sample": [0.1],
        "bark": generate_tones(3, ("Dog", 1, 2)),
        "short": generate_tones(0.05),
    }.items():
        soundfile.write(path := tmp_path / f"{name}.wav", samples, 16_000)
        recordings.append(Recording(path.name, path, detector.scores(path), detector.detect(path)))
    page = open_report(recordings)
    assert [(row[0], row[-1]) for row in page.get_rows("#recordings")] == [
        ("empty.wav", ""),
        ("sample.wav", ""),
        ("bark.wav", "Dog 1"),
        ("short.wav", ""),
    ]
