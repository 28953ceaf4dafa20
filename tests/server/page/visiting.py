"""A person at the page."""

import itertools
import os
from pathlib import Path
from unittest import mock

from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from fumehood.server.auth.keys import Keys

SALES = Path(__file__).parents[3] / "examples" / "sales.csv"
DONE = Reply(text="Done.")
# Runs until it is stopped, or the test ends.
WAITING = "import time\nprint('begun', flush=True)\ntime.sleep(50)"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
DESK = {"width": 1180, "height": 760}
HOSTILE = "<img src=x onerror=alert(1)> & #?%41"
DROP = """([type, name]) => {
    const data = new DataTransfer();
    data.items.add(new File(["a,b"], name));
    const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
    const event = new (type === "paste" ? ClipboardEvent : DragEvent)(type, options);
    document.querySelector("nav").dispatchEvent(event);
}"""
_numbers = itertools.count(1)

expect.set_options(timeout=60_000)


class Visit:
    """`errors` has what the console reported, and `requests` every address that the page asked for."""

    def __init__(self, context, server, model, name):
        self.server, self.model, self.name = server, model, name
        self.client = server.client(name)
        self.link = f"{server.url}/#token={self.client.token}"
        self.errors, self.requests = [], []
        context.set_default_timeout(60_000)
        context.on("request", lambda request: self.requests.append(request.url))
        self.page = page = context.new_page()
        page.on("console", self._note)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.box = page.locator(".composer textarea")

    def _note(self, message):
        # Chromium logs every refusal, and some are the very subject of a test.
        if message.type in ("error", "warning") and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def enter(self):
        self.page.goto(self.link)
        expect(self.box).to_be_visible()
        return self

    def revoke(self):
        with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(self.server.home)):
            Keys().revoke(self.name)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def attach(self, name, content):
        self.page.set_input_files(
            "input[type=file]", {"name": name, "mimeType": "text/csv", "buffer": content}
        )

    def send(self, question, *replies):
        self.model.script.extend(replies)
        self.box.fill(question)
        self.page.locator(".send").click()

    def ask(self, question, *replies):
        count = self.page.locator(".answer").count()
        self.send(question, *replies)
        expect(self.page.locator(".answer")).to_have_count(count + 1)
        expect(self.page.locator(".send")).to_be_visible()

    def download(self, control):
        with self.page.expect_download() as coming:
            control.click()
        return coming.value.suggested_filename, Path(coming.value.path()).read_bytes()

    def download_previewed(self):
        """Download the file that is being previewed, and close the preview."""
        preview = self.page.get_by_role("dialog").last
        downloaded = self.download(preview.get_by_role("button", name="Download").first)
        self.page.keyboard.press("Escape")
        return downloaded

    def tab_to(self, control, key="Tab"):
        for _ in range(60):
            self.page.keyboard.press(key)
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError(f"{key} does not reach {control}.")

    def overflows(self):
        return self.page.evaluate(
            """() => [...document.querySelectorAll("html, .app, .port, .bar, .composer, dialog")]
                .filter(each => each.scrollWidth > each.clientWidth).map(each => each.className)"""
        )


def look(person, name):
    """Check that the screen fits a phone. With PICTURES set to a folder, save its pictures there."""
    page, folder = person.page, os.environ.get("PICTURES")
    before = page.viewport_size
    for kind, size in [("light", DESK), ("dark", DESK), ("phone", PHONE["viewport"])]:
        page.set_viewport_size(size)
        if folder:
            page.emulate_media(color_scheme="light" if kind == "light" else "dark")
            page.wait_for_timeout(1500 if page.frames[1:] else 400)  # A chart's frame draws itself anew.
            page.screenshot(path=Path(folder) / f"{name}-{kind}.png")
    assert person.overflows() == []
    page.set_viewport_size(before)


def project_of(person, name=None, **members):
    """Make a project over HTTP, and return its id and its path."""
    id = person.client.post("/v1/projects", json={"name": name or f"Team {next(_numbers)}"}).json()["id"]
    for level, member in members.items():
        added = person.client.put(f"/v1/projects/{id}/members/key:{member.name}", json={"level": level})
        assert added.is_success
    return id, f"/v1/projects/{id}"
