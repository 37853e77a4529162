"""Finds a Chromium for the browser tests. Run as a script, it installs one if there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# The first is Chromium without the browser's own interface, which loads a page with less work.
_NAMES = (
    "chromium-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
)


def on_this_machine() -> str | None:
    """None leaves the choice to Playwright, which then uses its own download."""
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)


def _playwright_has_one() -> bool:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        return Path(playwright.chromium.executable_path).exists()


def _succeeds(*command: str) -> bool:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(command, env=environment, check=False).returncode == 0


def main() -> None:
    if on_this_machine() or _playwright_has_one():
        return
    if shutil.which("apt-get") and os.geteuid() == 0 and _succeeds("apt-get", "update", "-qq"):
        _succeeds("apt-get", "install", "-y", "-qq", _NAMES[0], "fonts-dejavu-core")
    if not on_this_machine() and not _succeeds(
        sys.executable, "-m", "playwright", "install", "chromium"
    ):
        sys.exit("Chromium could not be installed. Install it, or set CHROMIUM to its path.")


if __name__ == "__main__":
    main()
