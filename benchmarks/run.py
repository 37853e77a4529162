"""What the parts of one run share."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks import workloads
from benchmarks.lab_session import LabSession
from benchmarks.tools import EXTENSION_LOADED, IN_JUPYTERLAB, Session

# A time-out of ours would leave nothing to compare with.
OUR_TIMEOUT = 120


@dataclass(frozen=True)
class Run:
    browser: Browser
    folder: Path
    rounds: int
    timeout: float
    workloads: list[str] | None
    screenshots: Path | None
    public: Path | None

    def workload(self, name):
        return workloads.prepare(name, self.folder, self.public)

    @contextlib.contextmanager
    def warm(self, tool):
        """A session that has opened a small file, and so has made its imports."""
        small = self.workload("text_lstm").path
        kind = LabSession if tool in (IN_JUPYTERLAB, EXTENSION_LOADED) else Session
        with contextlib.closing(kind(tool, self.browser, self.folder)) as session:
            with session.picture(small, max(self.timeout, 60)):
                pass
            yield session


def progress(text):
    print(text, file=sys.stderr, flush=True)
