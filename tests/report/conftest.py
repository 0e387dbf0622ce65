from collections import defaultdict
from contextlib import ExitStack
from functools import cache

import pytest
from browser import launch_browser, start_audio_server

from auricle.report import write_report


@pytest.fixture(scope="package")
def audio_server():
    with start_audio_server() as address:
        yield address


@pytest.fixture(scope="package")
def get_browser(tmp_path_factory, audio_server):
    """Return a browser by name. Each is launched once, at its first use."""
    variables = {"PULSE_SERVER": audio_server, "TZ": "Asia/Tokyo"}
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(launch_browser(name, tmp_path_factory.mktemp(name), **variables)))


@pytest.fixture
def browser(request, get_browser):
    """Chromium, unless the test is marked `run_in_all_browsers`."""
    return get_browser(getattr(request, "param", "chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """Write a report and open it. The test fails if the page throws, or requests anything outside `base_url`."""
    allowed_prefixes = ["file:", "data:", "blob:"]

    def open_page(recordings, width=1200, base_url=None, **options):
        write_report(tmp_path / "pages" / "report.html", recordings, defaultdict(lambda: 0.5), **options)
        allowed_prefixes.append(base_url := base_url or tmp_path.as_uri())
        browser.open_url(f"{base_url}/pages/report.html", width)
        browser.wait_for_text("#summary", "event")
        return browser

    browser.errors.clear()
    browser.request_urls.clear()
    yield open_page
    browser.open_url("about:blank")
    assert not browser.errors
    assert all(url.startswith(tuple(allowed_prefixes)) for url in browser.request_urls)
