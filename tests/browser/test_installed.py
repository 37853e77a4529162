"""graphlens as users get it: installed outside the checkout, from a wheel or from git."""

import os
import shutil
import subprocess
import sys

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


def from_wheel(checkout):
    # The install from git fetches the bundler's packages. This one reuses them.
    (checkout / "js/node_modules").symlink_to((REPOSITORY / "js/node_modules").resolve())
    # This builds the sdist, and then the wheel from that alone.
    run(sys.executable, "-m", "build", cwd=checkout)
    return str(next((checkout / "dist").glob("graphlens_tf-*.whl")))


def from_git(checkout):
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_the_installed_package_runs_the_main_job(requirement, checkout, tmp_path, page):
    installed, work = tmp_path / "installed", tmp_path / "work"
    options = ("--no-deps", "--no-cache-dir", "--target", installed)
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *options,
        requirement(checkout),
        cwd=tmp_path,
        NODE_ENV="production",
    )
    shutil.rmtree(checkout)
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
