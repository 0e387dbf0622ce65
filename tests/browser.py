"""Headless Chromium and Firefox, driven over WebDriver BiDi. Neither can reach anything but loopback."""

import base64
import csv
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests
from websockets.sync.client import connect

TIMEOUT_SECONDS = 60
EXECUTABLES = {"chromium": "chromedriver", "firefox": "firefox-esr"}
TAB, ENTER, ESCAPE, ARROW_RIGHT = "\ue004", "\ue007", "\ue00c", "\ue014"
SAMPLE_RATE = 16_000
CHROMIUM_ARGUMENTS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--force-prefers-reduced-motion",  # Animations are slow without a GPU.
    "--disable-features=BackForwardCache,RenderDocument,SpareRendererForSitePerProcess",  # Reuses the renderer process.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,  # This and the next two avoid starting unused processes.
    "fission.autostart": False,
    "browser.newtab.preload": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}

run_in_all_browsers = pytest.mark.parametrize("browser", EXECUTABLES, indirect=True)


def wait_until(get_value, description="a condition"):
    """Poll `get_value` until its result is true, and return that."""
    start_time = time.monotonic()
    while not (value := get_value()):
        elapsed_seconds = time.monotonic() - start_time
        assert elapsed_seconds < TIMEOUT_SECONDS, f"Timed out waiting for {description}."
        time.sleep(0.05 + elapsed_seconds / 10)  # Frequent polls would slow a busy browser further.
    return value


class Browser:
    """One tab. `errors` collects its uncaught exceptions, and `request_urls` its network requests."""

    def __init__(self, socket, download_directory, capabilities=None):
        self._socket, self._download_directory, self._message_ids = socket, download_directory, itertools.count()
        self.errors, self.request_urls = [], []
        if capabilities is not None:
            self.send_command("session.new", capabilities=capabilities)
        self._context = self.send_command("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self.send_command("session.subscribe", events=events, contexts=[self._context])

    def send_command(self, method, **parameters):
        message_id = next(self._message_ids)
        self._socket.send(json.dumps({"id": message_id, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(TIMEOUT_SECONDS))).get("id") != message_id:
            if message.get("method") == "network.beforeRequestSent":
                self.request_urls.append(message["params"]["request"]["url"])
            elif message.get("method") == "log.entryAdded" and message["params"]["type"] == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open_url(self, url, width=1200, height=900):
        viewport = {"width": width, "height": height}
        self.send_command("browsingContext.setViewport", context=self._context, viewport=viewport)
        self.send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate_script(self, expression):
        script = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        reply = self.send_command(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=True
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def map_elements(self, selector, expression):
        """Evaluate `expression` with `element` bound to each match of `selector`."""
        return self.evaluate_script(f"[...document.querySelectorAll({selector!r})].map((element) => {expression})")

    def get_texts(self, selector):
        return [" ".join(text.split()) for text in self.map_elements(selector, "element.innerText")]

    def get_rows(self, selector):
        rows = self.map_elements(f"{selector} tbody tr", "[...element.cells].map((cell) => cell.innerText)")
        return [[" ".join(text.split()) for text in row] for row in rows]

    def get_bounds(self, selector):
        return self.map_elements(selector, "element.getBoundingClientRect()")[0]

    def wait_for_text(self, selector, text):
        wait_until(lambda: any(text in actual for actual in self.get_texts(selector)), f"{text!r} in {selector}")

    def set_value(self, selector, value):
        dispatch = "['input', 'change'].map((type) => element.dispatchEvent(new Event(type, {bubbles: true})))"
        self.map_elements(selector, f"(element.value = {json.dumps(value)}, {dispatch})")

    def drag_mouse(self, *points):
        """Press at the first of `points`, and release at the last. One point is a click."""
        first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in points)
        actions = [first, {"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0}]
        self._perform_actions("pointer", actions)

    def click_element(self, selector):
        self.evaluate_script(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        bounds = self.get_bounds(selector)
        self.drag_mouse((bounds["x"] + min(bounds["width"] / 2, 40), bounds["y"] + bounds["height"] / 2))

    def press_keys(self, keys):
        self._perform_actions("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def tab_to(self, selector):
        for _ in range(40):
            self.press_keys(TAB)
            if self.get_texts(f"{selector}:focus"):
                return
        pytest.fail(f"The Tab key does not reach {selector}.")

    def download_file(self, selector, pattern):
        """Click `selector`, and return the content of the downloaded file, whose name matches `pattern`."""
        self.click_element(selector)
        [path] = wait_until(lambda: [path for path in self._download_directory.glob(pattern) if path.stat().st_size])
        content = path.read_bytes()
        path.unlink()
        return content

    def download_rows(self, selector):
        return list(csv.DictReader(io.StringIO(self.download_file(selector, "*.csv").decode("utf-8-sig"), newline="")))

    def capture_screenshot(self):
        reply = self.send_command("browsingContext.captureScreenshot", context=self._context, origin="document")
        return base64.b64decode(reply["data"])

    def print_pdf(self):
        return base64.b64decode(self.send_command("browsingContext.print", context=self._context)["data"])

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send_command("input.performActions", context=self._context, actions=[source])


@contextmanager
def start_audio_server():
    """Yield the address of a private PulseAudio server, whose only output device is virtual and can be recorded."""
    if not shutil.which("pulseaudio"):
        pytest.skip("pulseaudio is not on the PATH")
    with tempfile.TemporaryDirectory() as directory:  # pytest's directories can exceed the length of a socket path.
        socket_path = Path(directory) / "socket"
        command = [
            *(shutil.which("pulseaudio"), "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--log-level=0"),
            f"--load=module-native-protocol-unix auth-anonymous=1 socket={socket_path}",
            "--load=module-null-sink norewinds=1",
        ]
        with subprocess.Popen(command, env={"HOME": directory, "XDG_RUNTIME_DIR": directory}) as process:
            try:
                wait_until(socket_path.exists, "PulseAudio")
                yield f"unix:{socket_path}"
            finally:
                process.terminate()


def record_output(audio_server, play_audio):
    """Return the samples that reach `audio_server` while `play_audio` runs, and for half a second after it."""
    command = ["parec", "--server", audio_server, "--device=null.monitor", "--latency-msec=50"]
    command += ["--format=float32le", "--channels=1", f"--rate={SAMPLE_RATE}"]
    with tempfile.NamedTemporaryFile() as file:
        path = Path(file.name)
        with subprocess.Popen(command, stdout=file) as recorder:
            try:
                wait_until(lambda: path.stat().st_size, "the recorder")
                play_audio()
                end_size = path.stat().st_size + 4 * SAMPLE_RATE // 2
                wait_until(lambda: path.stat().st_size > end_size, "buffered audio")
            finally:
                recorder.terminate()
        return np.fromfile(path, np.float32)


@contextmanager
def start_server(command, log_path, environment, port_pattern):
    """Run `command`, and yield the port that it logs."""
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process:
        try:
            yield wait_until(lambda: re.search(port_pattern, log_path.read_text()), f"the port of {command[0]}")[1]
        finally:
            process.terminate()


@contextmanager
def launch_browser(name, directory, **variables):
    """Start the browser `name` with its files in `directory`, and with `variables` added to its environment."""
    if not shutil.which(executable := EXECUTABLES[name]):
        pytest.skip(f"{executable} is not on the PATH")
    environment = {**os.environ, "HOME": str(directory), **variables}
    log_path, download_directory = directory / "browser.log", directory / "downloads"
    download_directory.mkdir()
    with ExitStack() as stack:
        if name == "firefox":
            preferences = {**FIREFOX_PREFERENCES, "browser.download.dir": str(download_directory)}
            lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in preferences.items()]
            (directory / "user.js").write_text("".join(lines))
            command = [executable, "--headless", "--profile", directory, "--remote-debugging-port", "0"]
            port = stack.enter_context(start_server(command, log_path, environment, r"ws://127.0.0.1:(\d+)\n"))
            socket_url, capabilities = f"ws://127.0.0.1:{port}/session", {}
        else:
            command = [executable, "--port=0"]
            port = stack.enter_context(start_server(command, log_path, environment, r"successfully on port (\d+)\."))
            options = {"args": CHROMIUM_ARGUMENTS, "prefs": {"download.default_directory": str(download_directory)}}
            request = {"capabilities": {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}}
            http = stack.enter_context(requests.Session())
            http.trust_env = False
            session = http.post(f"http://127.0.0.1:{port}/session", json=request).json()["value"]
            stack.callback(http.delete, f"http://127.0.0.1:{port}/session/{session['sessionId']}")
            socket_url, capabilities = session["capabilities"]["webSocketUrl"], None
        socket = stack.enter_context(connect(socket_url, max_size=None, proxy=None, ping_interval=None))
        yield Browser(socket, download_directory, capabilities)
