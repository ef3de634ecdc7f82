"""The whole tutorial, with its clicks done in a browser by the names that the page gives."""

import re
import shlex
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.docs.examples import DOCS, code_blocks, run_page
from tests.support.dagster_server import browser_page, eventually, screenshot, serving

pytestmark = pytest.mark.ui

TUTORIAL = DOCS / "tutorial.md"
ACTION = re.compile(
    r"\*\*(?P<click>.+?)\*\*|Type `(?P<type>.+?)`(?: in \*(?P<field>.+?)\*)?|shows `(?P<shows>.+?)`"
    r"|Wait for (?:the|its) (?P<runs>run|three runs) to (?P<end>fail|succeed)"
)


class Reader:
    """Follows the tutorial's numbered steps. It starts Dagster, as the page says to, before the first of them."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.server = None
        self.page = None
        self.runs_seen = 0

    def follow(self, steps):
        if not self.server:
            self.open_dagster()
        for action in ACTION.finditer(steps):
            if action["click"]:
                self.click(action["click"])
            elif action["field"]:
                self.page.get_by_placeholder(action["field"]).fill(action["type"])
            elif action["type"]:
                field = self.page.get_by_role("dialog").get_by_role("textbox").first
                field.fill(action["type"])
                field.press("Enter")
            elif action["shows"]:
                expect(self.page.get_by_text(action["shows"], exact=True).first).to_be_visible(timeout=60_000)
                screenshot(self.page, f"tutorial-{self.runs_seen}-result")
            else:
                self.wait_for_runs(1 if action["runs"] == "run" else 3, action["end"])

    def open_dagster(self):
        [command] = code_blocks(TUTORIAL, "sh")
        setting, _gate, *arguments = shlex.split(command)
        name, value = setting.split("=")
        gate = [sys.executable, "-m", "gate_pipeline.cli", *arguments]
        self.server = self.stack.enter_context(serving(gate, self.folder, **{name: value}))
        self.page = self.stack.enter_context(browser_page())
        self.page.goto(self.server.url)

    def click(self, name):
        if name.startswith("Launch"):
            screenshot(self.page, f"tutorial-{self.runs_seen}-launch")
        dialog = self.page.get_by_role("dialog")
        within = dialog if dialog.count() else self.page
        # Dagster ends the name of a button that opens a dialog with an ellipsis.
        within.get_by_text(re.compile(rf"^{re.escape(name)}…?$")).filter(visible=True).first.click()
        # The page that is being left may hold the next name too.
        self.page.wait_for_timeout(3000)

    def wait_for_runs(self, count, end):
        self.runs_seen += count
        runs = eventually(lambda: self.server.finished(self.runs_seen), "the runs end")
        assert len(runs) == self.runs_seen
        assert {run["status"] for run in runs[:count]} == {"FAILURE" if end == "fail" else "SUCCESS"}


def test_the_tutorial_works_in_a_browser(project):
    with ExitStack() as stack:
        reader = Reader(project.root, stack)
        run_page(TUTORIAL, project, reader.follow)
        assert reader.server.partitions("orders") == (3, 0)
    assert len(project.events("released", "orders")) == 3
