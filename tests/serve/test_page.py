"""The page, in Chromium, against the real service. The browser is in another time zone than the server."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import soundfile
from browser import (
    ARROW_RIGHT,
    ENTER,
    ESCAPE,
    SAMPLE_RATE,
    launch_browser,
    record_output,
    start_audio_server,
    wait_until,
)
from live.servers import create_http_handler, create_wav_header, encode_pcm
from tone_model import PITCHES, generate_tones

from auricle.core.classes import load_builtin_classes

PHONE_WIDTH, PHONE_HEIGHT = 360, 740
REPORT_POLICY_VIOLATIONS = """() => addEventListener("securitypolicyviolation", (event) => {
    throw new Error(event.violatedDirective);
})"""
MINUS = "\N{MINUS SIGN}"


@pytest.fixture(scope="module")
def audio_server():
    with start_audio_server() as address:
        yield address


@pytest.fixture(scope="module")
def browser(tmp_path_factory, audio_server):
    directory = tmp_path_factory.mktemp("chromium")
    with launch_browser("chromium", directory, PULSE_SERVER=audio_server, TZ="Asia/Kathmandu") as browser:
        browser.send_command("script.addPreloadScript", functionDeclaration=REPORT_POLICY_VIOLATIONS)
        yield browser


@pytest.fixture
def open_page(browser):
    """Follow a server's login link. The test fails if the page throws, or requests anything from another origin."""
    allowed_prefixes = ["data:"]

    def log_in(server, fragment="", width=1200, height=900):
        allowed_prefixes.append(f"{server.url}/")
        browser.open_url(server.login_url + fragment, width, height)
        browser.wait_for_text("#connection", "Live")
        return browser

    browser.errors.clear()
    browser.request_urls.clear()
    yield log_in
    browser.open_url("about:blank")
    assert not browser.errors
    assert all(url.startswith(tuple(allowed_prefixes)) for url in browser.request_urls)


@pytest.fixture
def midnight():
    """Select a time zone in which it is between 08:00 and 09:00, and return the start of that day."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", f"LOCAL{datetime.now(UTC).hour - 8:+}")
        time.tzset()
        yield datetime.now().astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
    time.tzset()


def wait_for_texts(page, selector, expected):
    wait_until(lambda: page.get_texts(selector) == expected, f"{expected} in {selector}")


def assert_fits_viewport(page):
    assert page.evaluate_script("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def add_outage(server, source, start, end):
    server.service.history.set_outage(source, start, "timed out")
    server.service.history.set_outage(source, end, None)


def test_new_user_plays_event_on_phone_and_false_alarm_stops_recurring(server, open_page, audio_server, tmp_path):
    def detect_recording(minute):
        """Return the labels that the service detects in a new recording of a quiet tone."""
        start = (datetime.now() - timedelta(minutes=minute)).replace(microsecond=0)
        soundfile.write(tmp_path / "new.wav", generate_tones(1.5, ("Dog", 0.3, 1.2), amplitude=0.02), SAMPLE_RATE)
        (tmp_path / "new.wav").replace(directory / f"{start:%Y%m%d_%H%M%S}.wav")
        query = "SELECT 1 FROM recordings WHERE start_ms = ?"
        wait_until(lambda: server.service.database.read_rows(query, [1000 * start.timestamp()]), "the recording")
        return [event["label"] for event in server.get_events(start=start.isoformat())]

    def play_event():
        page.click_element("#latest .event")
        wait_until(lambda: page.evaluate_script("document.querySelector('audio').ended"), "the end of the clip")

    (directory := tmp_path / "recordings").mkdir()
    page = open_page(server, width=PHONE_WIDTH, height=PHONE_HEIGHT)
    page.wait_for_text("#night", "No history yet")
    page.click_element("#enable-clips")
    page.wait_for_text("#toast", "Clips are on")
    page.click_element("#no-sources a")
    page.set_value("[name=room]", "Hall")
    page.set_value("[name=kind]", "directory")
    page.set_value("[name=directory]", str(directory))
    page.click_element("#add-source button")
    page.wait_for_text("#toast", "Added Hall")
    page.click_element("nav a")
    assert detect_recording(3) == ["Dog"]
    wait_until(lambda: page.get_texts("#latest [aria-label=Play]"), "an event with a clip")
    samples = record_output(audio_server, play_event)
    assert abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples) == pytest.approx(PITCHES["Dog"], rel=0.1)
    assert samples.max() > 0.15  # Amplified by 20 dB.
    assert 0 < page.get_bounds("#player")["top"] < page.get_bounds("#player")["bottom"] < page.get_bounds("nav")["top"]

    page.click_element("#wrong")
    page.wait_for_text("#learning-state", "1 new verdict.")
    page.click_element("#learn")
    page.wait_for_text("#learning-state", "The corrected model is in use.")
    assert detect_recording(2) == []
    page.click_element("#undo")
    page.wait_for_text("#learning-message", "The previous model")
    assert detect_recording(1) == ["Dog"]


def test_today_totals_last_night_and_draws_events_and_outages(midnight, server, open_page):
    for hours, label, level in [(-3, "Dog", -5), (-1, "Dog", -30), (3, "Dog", -12), (4, "Cat", -20), (7.5, "Dog", -9)]:
        server.add_event("Hall", label, midnight + timedelta(hours=hours), seconds=10, level_dbfs=level)
    add_outage(server, "Hall", midnight + timedelta(hours=6), midnight + timedelta(hours=7.5))
    page = open_page(server)
    wait_for_texts(page, ".lane", ["Dog 3", "Cat 1", "Not listening 1 h 30 min"])
    assert page.get_texts("#night :is(p, button)") == [
        *("3 events", f"30 s in total · loudest: Dog, {MINUS}12 dBFS", "Dog 2", "Cat 1"),
        "Not listening: Hall for 1 h 0 min",
    ]
    page.click_element("#ranges [value=night]")
    wait_for_texts(page, ".lane", ["Dog 2", "Cat 1", "Not listening 1 h 0 min"])
    track, outage = page.get_bounds(".track"), page.get_bounds(".outage")
    assert (outage["left"] - track["left"]) / track["width"] == pytest.approx(8 / 9, abs=0.01)
    page.drag_mouse((track["left"] + track["width"] / 9, track["top"] + 10))
    page.wait_for_text("#player", "23:00:00")
    page.click_element("#night button")
    page.wait_for_text("#player", "03:00:00")
    page.click_element("#wrong")
    wait_for_texts(page, "#night .headline", ["2 events"])


def test_today_shows_level_state_and_lost_connection(open_server, open_page, start_stream):
    def stream_tone(connection):
        while not connection.server.closing_event.wait(0.25):
            connection.wfile.write(encode_pcm(generate_tones(0.25, ("Cat", 0, 0.25))))

    sources = {
        "Hall": start_stream(create_http_handler(create_wav_header(), after=stream_tone)),
        "Shed": start_stream(create_http_handler(b"", status="404 Not Found")),
    }
    with open_server(sources=sources) as server:
        page = open_page(server)
        page.wait_for_text("[data-key=Hall] header", f"Hall Listening Cat {MINUS}17 dBFS")
        page.wait_for_text("[data-key=Shed] header", "Shed Offline Since")
        page.wait_for_text("#night", "Hall for ")  # The time before its first start.
        page.wait_for_text("#latest", "ongoing")
    page.wait_for_text("#connection", "No connection")
    assert page.get_texts(".room header") == ["Hall", "Shed"]


def test_36_classes_and_long_names_with_markup_fit_phone_and_paginate(midnight, server, open_page):
    room, label = '<img src=x onerror="alert(1)">&#?' + "W" * 60, "<b>" + "W" * 90
    labels = [*[label] * 16, *load_builtin_classes()]
    for index, name in enumerate(labels):
        server.add_event(room, name, midnight + timedelta(minutes=index))
    page = open_page(server, width=PHONE_WIDTH, height=PHONE_HEIGHT)
    page.wait_for_text(".room .text-button", "Show 32 more sounds")
    assert (len(page.get_texts(".lane")), len(page.get_texts("#night button"))) == (5, 5)
    page.click_element(".room .text-button")
    assert len(page.get_texts(".lane")) == 37
    page.click_element(".lane")
    wait_for_texts(page, ":is(.room h3, #player h2)", [room, label])
    assert page.get_bounds("#close")["right"] < PHONE_WIDTH
    assert_fits_viewport(page)
    page.click_element("nav a:nth-child(2)")
    page.wait_for_text("#events", label)
    assert len(page.get_texts("#events .event")) == 50
    page.click_element("#load-more")
    wait_for_texts(page, ".event:focus time", ["00:01"])
    page.set_value("#filters [name=source]", room)
    page.set_value("#filters [name=label]", label)
    wait_for_texts(page, "#events strong", [label] * 16)
    assert not page.get_texts("main :is(img, b)")
    assert_fits_viewport(page)


def test_history_filters_by_day_night_room_and_class(berlin_time, server, open_page):
    start = datetime(2025, 10, 25, 21).astimezone()  # Daylight saving ends in this night.
    for hours, room, label in [(0, "Hall", "Dog"), (2, "Hall", "Dog"), (5.5, "Shed", "Dog"), (6.5, "Hall", "Cat")]:
        server.add_event(room, label, start + timedelta(hours=hours))
    add_outage(server, "Shed", start + timedelta(hours=4), start + timedelta(hours=8))
    page = open_page(server, "#history?from=2025-10-25&to=invalid")
    page.wait_for_text("#month", "October 2025")
    assert page.get_texts("#calendar button:has(small)") == ["25 2", "26 2"]
    assert page.get_rows("#nights") == [["Sat 25 Oct", "3", "6.0 s", f"{MINUS}30 dBFS"]]
    page.tab_to("#calendar button")
    page.press_keys(ARROW_RIGHT + ENTER)
    wait_for_texts(page, "#events :is(h3, time)", ["Sunday 26 October 2025", "02:30", "02:30"])
    page.click_element("#nights tbody button")
    wait_for_texts(page, "#events time", ["02:30", "02:30", "23:00"])
    assert page.get_texts("#outages") == ["Not listening: Shed for 4 h 0 min"]
    page.set_value("#filters [name=source]", "Hall")
    page.set_value("#filters [name=label]", "Dog")
    wait_for_texts(page, "#events time", ["23:00"])
    assert [(row["source"], row["label"]) for row in page.download_rows("#export")] == [("Hall", "Dog")]
    page.click_element("#filters [name=pinned]")
    page.wait_for_text("#events", "No events match")


def test_keyboard_sets_verdicts_pins_and_deletes(midnight, server, open_page):
    def wait_for_events(*expected):
        names = "label", "verdict", "is_pinned"
        wait_until(lambda: tuple(tuple(map(event.get, names)) for event in server.get_events()) == expected, expected)

    for hours in (1, 2):
        server.add_event("Hall", "Dog", midnight + timedelta(hours=hours), clip=True)
    page = open_page(server, "#history")
    page.wait_for_text("#events", "Dog")
    page.tab_to("#events .event")
    page.press_keys(ENTER + "rnw")
    wait_for_events(("Dog", "wrong", False), ("Dog", "right", False))
    page.tab_to("#relabel")
    page.press_keys(ENTER + "C")
    page.tab_to("#relabel-dialog .primary")
    page.press_keys(ENTER)
    page.tab_to("#pin")
    page.press_keys(ENTER)
    wait_for_events(("Cat", "relabeled", True), ("Dog", "right", False))
    wait_for_texts(page, "#events .badge", ["Right", "Corrected"])
    assert page.download_file("#download", "*.wav") == server.client.get(server.get_events()[0]["clip_url"]).content
    page.tab_to("#delete")
    page.press_keys(ENTER)
    page.wait_for_text("#confirm-question", "Delete this pinned Cat event and its clip?")
    page.press_keys(ESCAPE + ENTER)
    assert len(server.get_events()) == 2
    # Within one task, the dialog reopens before its `close` event is dispatched.
    page.map_elements("#confirm-dialog", "(element.close(), document.querySelector('#delete').click())")
    page.tab_to("#confirm")
    page.press_keys(ENTER)
    wait_for_events(("Dog", "right", False))
    page.wait_for_text("#player", "02:00:00")
    page.press_keys(ESCAPE)
    wait_for_texts(page, ".event:focus time", ["02:00"])


def test_settings_preview_and_save_threshold_and_report_errors(midnight, server, open_page, tmp_path):
    def get_threshold():
        return next(item["threshold"] for item in server.get_json("/api/status")["classes"] if item["label"] == "Dog")

    for minutes, score in enumerate((0.55, 0.7, 0.9)):
        event_id = server.add_event("Hall", "Dog", midnight + timedelta(minutes=minutes), score=score)
        server.client.patch(f"/api/events/{event_id}", json={"verdict": "wrong" if score < 0.6 else None})
    server.service.add_source("Hall", str(tmp_path))
    page = open_page(server, "#settings", PHONE_WIDTH, PHONE_HEIGHT)
    page.set_value("#threshold-form select", "Dog")
    page.set_value("[name=threshold]", 0.7)
    wait_for_texts(page, "#preview", ["Keeps 2 of 3 stored events Drops 1 of the 1 marked wrong."])
    assert get_threshold() == 0.5
    page.click_element("[name=save]")
    wait_for_texts(page, "#changed-thresholds", ["Dog 0.70"])
    assert get_threshold() == 0.7
    assert_fits_viewport(page)
    page.click_element("[name=restore]")
    page.wait_for_text("#preview", "Keeps 3 of 3")
    assert get_threshold() == 0.5

    page.set_value("[name=room]", "Hall")
    page.set_value("[name=kind]", "directory")
    page.set_value("[name=directory]", str(tmp_path))
    page.click_element("#add-source button")
    page.wait_for_text("#toast.error", "Hall")
    page.click_element("#sources button")
    page.click_element("#confirm")
    wait_for_texts(page, "#sources li", [])
    assert not server.service.runners
