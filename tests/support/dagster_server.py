"""A real Dagster server on a free port of 127.0.0.1, and a browser to look at it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

SCREENSHOTS = Path(__file__).parents[2] / "screenshots"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)
    return found


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)["data"]

    def loaded(self):
        with suppress(OSError):
            return self.graphql("{ assetNodes { id } }")["assetNodes"]

    def runs(self):
        """Newest first."""
        query = "{ runsOrError { ... on Runs { results { runId jobName status tags { key value } } } } }"
        return self.graphql(query)["runsOrError"]["results"]

    def finished(self, count):
        runs = self.runs()
        return runs if len(runs) >= count and all(run["status"] in ("SUCCESS", "FAILURE") for run in runs) else None

    def partitions(self, asset):
        """What the partition bar shows: how many are materialized, and how many failed."""
        query = """query($key: [String!]!) { assetNodeOrError(assetKey: {path: $key}) {
            ... on AssetNode { partitionStats { numMaterialized numFailed } } } }"""
        stats = self.graphql(query, key=[asset])["assetNodeOrError"]["partitionStats"]
        return stats["numMaterialized"], stats["numFailed"]


@contextmanager
def serving(command, folder, **environment):
    """Start `command --port N`. It gets its own process group, without which Dagster ignores SIGTERM."""
    port, log = free_port(), folder / "server.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            cwd=folder,
            env=os.environ | environment,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        server = Server(port)
        eventually(lambda: process.poll() is not None or server.loaded(), "Dagster is up")
        assert process.poll() is None, log.read_text()
        yield server
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            process.send_signal(signal.SIGINT)
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def browser_page(scheme="light"):
    from playwright.sync_api import sync_playwright

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not on PATH. Install it, or name it in CHROMIUM."
    with sync_playwright() as playwright:
        # No name resolves, so neither the browser nor the page can reach beyond this machine.
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, color_scheme=scheme)
        page.set_default_timeout(60_000)
        try:
            yield page
        except BaseException:
            screenshot(page, "failure")
            raise
        finally:
            browser.close()


def screenshot(page, name, **options):
    page.wait_for_timeout(700)
    page.screenshot(path=SCREENSHOTS / f"{name}.png", **options)
