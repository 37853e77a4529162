"""Builds the viewer when a wheel or an sdist is made from a checkout."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ViewerHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        is_sdist = (root / "PKG-INFO").exists()
        if is_sdist and (root / "graphlens/viewer/static/viewer.gz").exists():
            return
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError(
                "Building graphlens from source needs Node.js 20 or later, and npm was not found. "
                "Install Node.js, or install a built wheel."
            )
        if not (root / "js/node_modules").exists():
            # With NODE_ENV=production, npm would leave out the bundler.
            install = [npm, "ci", "--include=dev", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=root / "js", check=True)
        subprocess.run([npm, "run", "build"], cwd=root / "js", check=True)
