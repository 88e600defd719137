"""Headless Chromium and Firefox behind one small interface, for the tests of the book."""

import itertools
import json
import re
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import websocket
from playwright.sync_api import sync_playwright

HEIGHT = 700
# Without name resolution, Firefox's background services cannot contact their hosts.
FIREFOX_PREFERENCES = 'user_pref("network.dns.disabled", true);'


def find_executable(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or pytest.skip(f"needs {names[0]} on the PATH")


class Chromium:
    """A page driven by Playwright. `errors` lists script errors and failed or remote requests."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.route("http*://**", lambda route: route.abort())
        page.on("requestfailed", lambda request: self.errors.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(f"{page.url}: {error}"))

    def open(self, url, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})
        self.page.goto(url)

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def click(self, x, y):
        self.page.mouse.click(x, y)

    def submit_text(self, text):
        with self.page.expect_navigation():
            self.page.keyboard.type(f"{text}\n")


class Firefox:
    """A page driven over WebDriver BiDi, since Playwright requires its own build of Firefox."""

    def __init__(self, connection):
        self.connection = connection
        self.identifiers = itertools.count()
        self.errors = []
        self.load_count = 0
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded", "browsingContext.load"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        identifier = next(self.identifiers)
        self.connection.send(json.dumps({"id": identifier, "method": method, "params": parameters}))
        while (message := self.receive()).get("id") != identifier:
            pass
        assert message["type"] == "success", message
        return message["result"]

    def receive(self):
        message = json.loads(self.connection.recv())
        event = message.get("params", {})
        self.load_count += message.get("method") == "browsingContext.load"
        if event.get("type") == "javascript" and event["level"] == "error":
            self.errors.append(event["text"])
        return message

    def open(self, url, width):
        viewport = {"width": width, "height": HEIGHT}
        self.send("browsingContext.setViewport", context=self.context, viewport=viewport)
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        reply = self.send(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])

    def click(self, x, y):
        presses = [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        self.perform("pointer", [{"type": "pointerMove", "x": int(x), "y": int(y)}, *presses])

    def submit_text(self, text):
        previous_load_count = self.load_count
        keys = text + "\ue007"  # WebDriver's Enter key
        steps = ("keyDown", "keyUp")
        self.perform("key", [{"type": step, "value": key} for key in keys for step in steps])
        while self.load_count == previous_load_count:
            self.receive()


@contextmanager
def start_chromium():
    executable = find_executable("chromium", "chromium-browser", "chrome")
    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=executable).new_page())


@contextmanager
def start_firefox():
    executable = find_executable("firefox-esr", "firefox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        Path(profile, "user.js").write_text(FIREFOX_PREFERENCES)
        command = [executable, "--headless", "--profile", profile, "--remote-debugging-port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                matches = (re.search(r"ws://127\.0\.0\.1:\d+", line) for line in process.stderr)
                url = f"{next(filter(None, matches))[0]}/session"
                connection = websocket.create_connection(url, timeout=120, suppress_origin=True)
                with closing(connection):
                    yield Firefox(connection)
            finally:
                process.terminate()
