"""Checks binder/ as far as that can be done without Docker. Needs Linux and micromamba.

It follows the image's install steps on the last commit, in a new environment. Then it runs each
notebook in that environment's JupyterLab, and reports the peak memory.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from playwright.sync_api import expect

from tests import course
from tests.browser.lab import REPOSITORY, Lab, Notebook, chromium

GUARANTEED_MB = 1000


def run(*command, **options) -> None:
    subprocess.run(command, check=True, **options)


def check_with_repo2docker(folder: Path) -> None:
    tools = folder / "tools"
    run(sys.executable, "-m", "venv", tools)
    run(tools / "bin/pip", "install", "--quiet", "jupyter-repo2docker")
    run(tools / "bin/repo2docker", "--no-build", folder / "work", stdout=subprocess.DEVNULL)


def install(folder: Path) -> Path:
    clone, prefix = folder / "work", folder / "environment"
    run("micromamba", "create", "-yq", "-p", prefix, "-f", "binder/environment.yml", cwd=clone)
    settings = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
    }
    run("binder/postBuild", cwd=clone, env={**os.environ, **settings})
    return prefix / "bin/python"


def take_up_start(folder: Path) -> None:
    """Binder runs its server through binder/start."""
    tell = "import json, os; print(json.dumps(dict(os.environ)))"
    told = subprocess.check_output([folder / "work/binder/start", sys.executable, "-c", tell])
    os.environ.update(json.loads(told))


def peak_mb(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6)


def peaks_of_lesson(lab: Lab, page, number: int, cells) -> tuple[int, int]:
    """The peaks of the kernel and of the server."""
    notebook = lab.open(page, cells)
    notebook.run_all()
    picture = notebook.picture("%graphlens")
    if number == 4:
        picture.click("While").click("f = Sigmoid").press_button("Show values")
        expect(picture.inspector).to_contain_text("Ran 30 times", timeout=60_000)
    server = psutil.Process(lab.server.pid)
    (kernel,) = [each for each in server.children() if "ipykernel_launcher" in each.cmdline()]
    peaks = peak_mb(kernel), peak_mb(server)
    notebook.shut_down()
    return peaks


def check_notebooks(folder: Path, python: Path) -> None:
    too_large = []
    with Lab(folder, python) as lab, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(f"{lab.url}lab?token={lab.token}")
        first = Notebook(page)
        expect(first.cell(0)).to_contain_text("Inside an LSTM")
        first.shut_down()
        print(f"{'Peak memory in MB':36} kernel  server   both")
        for number, path in enumerate(course.NOTEBOOKS, 1):
            kernel, server = peaks_of_lesson(lab, page, number, course.with_answers(number))
            print(f"{path.name:36}{kernel:7}{server:8}{kernel + server:7}", flush=True)
            if kernel + server > GUARANTEED_MB:
                too_large.append(path.name)
    if too_large:
        sys.exit(f"Over {GUARANTEED_MB} MB: {', '.join(too_large)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "clone", "--quiet", REPOSITORY, folder / "work")
        check_with_repo2docker(folder)
        python = install(folder)
        take_up_start(folder)
        check_notebooks(folder, python)


if __name__ == "__main__":
    main()
