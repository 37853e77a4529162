"""Starts each tool, and times it from a file on disk to its first picture in Chromium."""

import concurrent.futures
import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Error as BrowserError
from playwright.sync_api import TimeoutError as BrowserTimeout
from playwright.sync_api import sync_playwright

from benchmarks.serve import HOST
from scripts.chromium import on_this_machine

_HERE = Path(__file__).parent
_PEERS_PYTHON = _HERE.parent / ".venv-peers/bin/python"
_SECONDS_TO_SETTLE = 0.3
_MARK = "first picture "
# Routing through Playwright would slow every request and turn the browser's cache off.
_FLAGS = [
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
    "--no-proxy-server",
    "--disable-gpu-process-crash-limit",
]


class Tool(NamedTuple):
    name: str
    package: str
    # Its class in serve.py, and its branch in first_picture.js.
    kind: str
    python: Path
    # An expression that says, in the page, what is drawn.
    contents: str


GRAPHLENS = Tool(
    "graphlens, saved page",
    "graphlens-tf",
    "Graphlens",
    Path(sys.executable),
    "`${document.querySelectorAll('.textpoint').length} legible labels`",
)
COMMAND = GRAPHLENS._replace(name="`graphlens show --html`", kind="GraphlensCommand")
IN_JUPYTERLAB = GRAPHLENS._replace(name="graphlens in JupyterLab")
EXTENSION_LOADED = GRAPHLENS._replace(name="The same, after `%load_ext`")
PEERS = (
    Tool(
        "Netron",
        "netron",
        "Netron",
        _PEERS_PYTHON,
        "`${document.querySelectorAll('#origin .graph-node').length} nodes`",
    ),
    Tool(
        "Model Explorer",
        "ai-edge-model-explorer",
        "ModelExplorer",
        _PEERS_PYTHON,
        r"'the top layers of ' + document.querySelector('graph-selector').innerText"
        r".replace(/.*?(\S+)\s+(\d+ nodes).*/s, '`$1` ($2)')",
    ),
)


class NoPicture(Exception):
    """The message says why."""


class TimedOut(NoPicture):
    def __init__(self, seconds):
        super().__init__(f"timed out at {seconds:.0f} s")
        self.seconds = seconds


def peer_versions():
    """Installs the peers in an environment of their own, the first time."""
    ask = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    packages = [peer.package for peer in PEERS]
    command = [_PEERS_PYTHON, "-c", ask, *packages]
    if not _PEERS_PYTHON.exists() or subprocess.run(command, capture_output=True).returncode:
        subprocess.run([sys.executable, "-m", "venv", _PEERS_PYTHON.parents[1]], check=True)
        install = [_PEERS_PYTHON, "-m", "pip", "install", "--quiet", *packages]
        subprocess.run(install, check=True, stdout=sys.stderr)
    versions = subprocess.check_output(command, text=True).split()
    return dict(zip(packages, versions, strict=True))


@contextlib.contextmanager
def offline_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=on_this_machine(), args=_FLAGS)
        yield browser
        browser.close()


def profile_for(tool, browser):
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    script = (_HERE / "first_picture.js").read_text().rstrip(";\n")
    context.add_init_script(f"({script})({tool.kind!r})")
    # Netron would wait for a click on its cookie notice.
    context.add_cookies([{"name": "consent", "value": "1", "url": f"http://{HOST}"}])
    return context


def first_picture(page, begin, started, timeout):
    """Calls `begin`, and returns the seconds from `started` to the moment that the page logs."""
    left = max(1, (started + timeout - time.time()) * 1000)
    try:
        with page.expect_console_message(lambda m: m.text.startswith(_MARK), timeout=left) as log:
            begin()
    except BrowserTimeout:
        raise TimedOut(timeout) from None
    except BrowserError as error:
        raise NoPicture(f"failed: {error.message.splitlines()[0]}") from None
    outcome = json.loads(log.value.text.removeprefix(_MARK))
    if "error" in outcome:
        raise NoPicture(f"failed: {outcome['error']}")
    return (outcome["at"] - outcome.get("excused", 0)) / 1000 - started


class Session:
    """One tool's process and its own browser profile, from their start to `close`."""

    def __init__(self, tool, browser, folder):
        self._context = profile_for(tool, browser)
        self._page = self._context.new_page()
        self._reader = concurrent.futures.ThreadPoolExecutor(1)
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.started = time.time()
        with (folder / f"{tool.package}.log").open("a") as log:
            self.process = subprocess.Popen(
                [tool.python, "-m", "benchmarks.serve", tool.kind, folder],
                cwd=_HERE.parent,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def close(self):
        self.process.kill()
        self.process.wait()
        self._reader.shutdown()
        self._context.close()

    @contextlib.contextmanager
    def picture(self, path, timeout):
        """Gives the seconds to the first picture, and the page. After `NoPicture`, close it."""
        page = self._page
        started = time.time()
        url = self._ask(path, timeout)["url"]
        go = functools.partial(page.goto, url, wait_until="commit")
        yield first_picture(page, go, started, timeout), page
        # An open page would take time from the next tool's turn.
        page.close()
        self._page = self._context.new_page()
        self._ask("", timeout)
        time.sleep(_SECONDS_TO_SETTLE)

    def _ask(self, line, timeout):
        with contextlib.suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)
        try:
            reply = self._reader.submit(self.process.stdout.readline).result(timeout)
        except concurrent.futures.TimeoutError:
            raise TimedOut(timeout) from None
        answer = json.loads(reply) if reply else {"error": "its process ended"}
        if "error" in answer:
            raise NoPicture(f"failed: {answer['error']}")
        return answer
