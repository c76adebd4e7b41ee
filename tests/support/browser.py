"""Headless Chromium, driven over its DevTools pipe, so that no driver is needed."""

import base64
import json
import os
import signal
import subprocess
import time

from tests.support.tools import require

_FLAGS = (
    "--headless",
    "--no-sandbox",  # it cannot have one as root, and only ever opens our own page
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, profile):
        # Chromium reads commands from descriptor 3 and answers on 4.
        moved = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            [*moved, require("chromium"), *_FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._unread, self._count, self._session = b"", 0, {}
        self.complaints = []  # script errors, policy violations and failed loads
        self.requests = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def send(self, method, **params):
        self._count += 1
        command = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._count:
            event, details = message.get("method"), message.get("params")
            if event in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.complaints.append(details)
            elif event == "Network.requestWillBeSent":
                self.requests.append(details["request"]["url"])
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium ended"
            self._unread += chunk
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, url, *, scheme="light", width=1400, height=900):
        self.send("Page.navigate", url="about:blank")
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.complaints.clear()
        self.requests.clear()
        self.send("Page.navigate", url=url)

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """What is shown in each match, on one line."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
        return [" ".join(text.split()) for text in self.evaluate(f"{shown}.map(e => e.innerText)")]

    def wait_for(self, selector, text="", timeout=30):
        deadline = time.monotonic() + timeout
        while not any(text in shown for shown in self.texts(selector)):
            assert time.monotonic() < deadline, (selector, text, self.texts("body"), self.complaints)
            time.sleep(0.05)

    def type(self, selector, text):
        """Replace what the box holds."""
        self.evaluate(f"(box => (box.focus(), box.select()))(document.querySelector({json.dumps(selector)}))")
        self.send("Input.insertText", text=text)

    def press_enter(self):
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key="Enter", windowsVirtualKeyCode=13, text="\r")

    def is_in_view(self, selector):
        """Whether its middle is on the screen, with nothing on top of it."""
        return self.evaluate(
            "(e => (b => e.contains(document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2)))"
            f"(e.getBoundingClientRect()))(document.querySelector({json.dumps(selector)}))"
        )

    def cut_off(self, selector):
        """The texts of the matches that reach beyond their parent's box, or beyond their own."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter(e => e.scrollWidth > e.clientWidth + 1"
            " || e.getBoundingClientRect().right > e.parentNode.getBoundingClientRect().right + 1)"
            ".map(e => e.innerText)"
        )

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
