"""graphlens as users get it: installed outside the checkout, from a wheel or from git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.browser.lab import REPOSITORY
from tests.browser.picture import Picture

MAIN_JOB = """%load_ext graphlens
import graphlens, numpy as np
from stories import text_lstm
assert "installed" in graphlens.__file__
model = text_lstm()
for n in (5, 9):
    model.predict(np.ones((2, n), "int32"))
explorer = %graphlens model
explorer.save("lstm.html")
explorer.save("lstm.svg")
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a fresh clone would have it, with nothing built."""
    folder = tmp_path / "checkout"
    listed = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    )
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *command, cwd=folder)
    return folder


def install(requirement, folder):
    """Install into the folder, and return the package's files with their contents."""
    options = ("--no-deps", "--no-compile", "--no-cache-dir", "--target", folder)
    command = (sys.executable, "-m", "pip", "install", *options, requirement)
    run(*command, cwd=folder.parent, NODE_ENV="production")
    files = filter(Path.is_file, (folder / "graphlens").rglob("*"))
    return {each.relative_to(folder): each.read_bytes() for each in files}


def test_git_and_a_wheel_install_the_same_package_which_runs_the_main_job(checkout, tmp_path, page):
    installed, work = tmp_path / "installed", tmp_path / "work"
    from_git = install(f"git+{checkout.as_uri()}", installed)
    # The install from git fetched the bundler's packages. The wheel's build reuses ours.
    (checkout / "js/node_modules").symlink_to((REPOSITORY / "js/node_modules").resolve())
    # This builds the sdist, and then the wheel from that alone.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
    from_wheel = install(next((checkout / "dist").glob("graphlens_tf-*.whl")), tmp_path / "wheel")
    shutil.rmtree(checkout)
    assert [
        name for name in from_git | from_wheel if from_git.get(name) != from_wheel.get(name)
    ] == []
    assert (tmp_path / "wheel/bin/graphlens").is_file()
    licences = (installed / "graphlens/viewer/static/LICENSES.txt").read_text()
    assert "Eclipse Public License" in licences and "plotly.js" in licences

    work.mkdir()
    shutil.copy(REPOSITORY / "tests/stories.py", work)
    (work / "job.ipy").write_text(MAIN_JOB)
    paths = {"PYTHONPATH": str(installed), "IPYTHONDIR": str(tmp_path / "ipython")}
    run(sys.executable, "-m", "IPython", "job.ipy", cwd=work, **paths)

    assert "run a script" in run(installed / "bin/graphlens", "--help", cwd=work, **paths)

    assert "While" in (work / "lstm.svg").read_text(encoding="utf-8")
    page.goto((work / "lstm.html").as_uri())
    picture = Picture(page.locator(".graphlens")).click("While")
    assert "f = Sigmoid" in picture.words(picture.shapes("open loop")[0])
    assert "2 traces" in picture.sites.inner_text()
