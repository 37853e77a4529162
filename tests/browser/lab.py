"""Starts a real JupyterLab on loopback, and drives notebooks in it."""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
import uuid
from pathlib import Path
from xml.etree import ElementTree

import nbformat
from playwright.sync_api import expect, sync_playwright

from scripts.chromium import on_this_machine
from tests.browser.picture import Picture

REPOSITORY = Path(__file__).parents[2]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
# The splash screen's animation, the build check and the list of exporters take seconds to start.
_PAGE_CONFIG = {
    "buildCheck": False,
    "disabledExtensions": {
        "@jupyterlab/apputils-extension:splash": True,
        "@jupyterlab/notebook-extension:export": True,
    },
}
_RUN = "([command, args]) => void jupyterapp.commands.execute(command, args)"
_KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"


@contextlib.contextmanager
def chromium():
    """Start Chromium, or the Firefox at the path in FIREFOX."""
    with sync_playwright() as playwright:
        if firefox := os.environ.get("FIREFOX"):
            # This channel drives an ordinary Firefox, not Playwright's own build.
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
            browser = playwright.chromium.launch(executable_path=on_this_machine())
        yield browser
        browser.close()


def kept_words(within):
    """The text in the picture that an output keeps."""
    sources = within.locator('img[src^="data:image/svg"]').evaluate_all("e => e.map(i => i.src)")
    pictures = [ElementTree.fromstring(base64.b64decode(e.partition(",")[2])) for e in sources]
    texts = (text for picture in pictures for text in picture.iterfind(".//{*}text"))
    return {" ".join("".join(text.itertext()).split()) for text in texts}


class Lab:
    """It runs the checkout at `source`. Another `python` with no `source` runs what it has."""

    def __init__(self, folder, python=None, source=None, kernel="python3"):
        self.kernel = kernel
        self.folder = folder
        self.python = python or sys.executable
        self._source = str(source or ("" if python else REPOSITORY))
        self.token = secrets.token_hex(16)
        for name, values in _SETTINGS.items():
            file = folder / "settings/@jupyterlab" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        (folder / "work").mkdir(exist_ok=True)
        (folder / "config/labconfig").mkdir(parents=True, exist_ok=True)
        (folder / "config/labconfig/page_config.json").write_text(json.dumps(_PAGE_CONFIG))

    def __enter__(self):
        environment = {
            **os.environ,
            "PATH": f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": self._source,
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "JUPYTER_TOKEN": self.token,
            "JUPYTER_CONFIG_DIR": str(self.folder / "config"),
            "JUPYTER_RUNTIME_DIR": str(self.folder / "runtime"),
            "JUPYTERLAB_SETTINGS_DIR": str(self.folder / "settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(self.folder / "workspaces"),
            "IPYTHONDIR": str(self.folder / "ipython"),
        }
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
            *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
            # A kernel takes a second to unload TensorFlow, and no test waits for that.
            "--KernelManager.shutdown_wait_time=0.1",
            "--LanguageServerManager.autodetect=False",
            "--JupyterNotebookApp.expose_app_in_browser=True",
        ]
        log = self.folder / "lab.log"
        with log.open("w") as output:
            self.server = subprocess.Popen(
                [self.python, "-m", "jupyterlab", *options],
                cwd=self.folder / "work",
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        for _ in range(600):
            with contextlib.suppress(StopIteration, ValueError):
                running = next((self.folder / "runtime").glob("jpserver-*.json"))
                self.url = json.loads(running.read_text())["url"]
                return self
            time.sleep(0.2)
        self.server.kill()
        raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")

    def __exit__(self, *_):
        self.server.terminate()
        self.server.wait(60)

    def open(self, page, cells, app="lab", kernel=None, is_loaded=False):
        """A cell may be given as its code. `app` is "lab", or "notebook" for Notebook 7."""
        name = uuid.uuid4().hex[:8]
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(c) if isinstance(c, str) else c for c in cells],
            metadata={"kernelspec": {"name": kernel or self.kernel, "display_name": "Python 3"}},
        )
        nbformat.write(notebook, self.folder / "work" / f"{name}.ipynb")
        if not is_loaded:
            return self.reopen(page, f"{name}.ipynb", app)
        page.evaluate(_RUN, ["docmanager:open", {"path": f"{name}.ipynb"}])
        return Notebook(page)

    def reopen(self, page, path, app="lab"):
        route = {"lab": f"lab/workspaces/{uuid.uuid4().hex[:8]}/tree", "notebook": "notebooks"}[app]
        page.goto(f"{self.url}{route}/{path}?token={self.token}")
        return Notebook(page)


class Notebook:
    def __init__(self, page):
        self.page = page
        self.wait_until_idle()

    def command(self, name, **args):
        self.page.evaluate(_RUN, [name, args])

    def wait_until_idle(self):
        is_idle = f"() => window.jupyterapp && {_KERNEL}?.status === 'idle'"
        self.page.wait_for_function(is_idle, polling=100, timeout=120_000)

    def wait_for(self, condition):
        for _ in range(1200):
            if condition():
                return
            self.page.wait_for_timeout(100)
        raise TimeoutError("The condition never came true.")

    def cell(self, index):
        return self.page.locator(f'.jp-Notebook .jp-Cell[data-windowed-list-index="{index}"]')

    def start(self, *indexes):
        for index in indexes:
            choose = "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }"
            self.page.evaluate(choose, index)
            self.command("notebook:run-cell")

    def run(self, *indexes):
        """Runs cells to their end, and returns the last one's printed output."""
        self.start(*indexes)
        model = f"jupyterapp.shell.currentWidget.content.model.cells.get({indexes[-1]})"
        self.page.wait_for_function(f"() => {model}.executionCount", polling=100, timeout=180_000)
        outputs = self.page.evaluate(f"() => {model}.outputs.toJSON()")
        assert not [each for each in outputs if each["output_type"] == "error"], outputs
        return "".join("".join(each["text"]) for each in outputs if each.get("name") == "stdout")

    def run_all(self):
        """Runs every cell, as the menu does, and returns all that they printed."""
        cells = "jupyterapp.shell.currentWidget.content.model.toJSON().cells"
        self.page.evaluate("() => jupyterapp.commands.execute('notebook:run-all-cells')")
        code = [cell for cell in self.page.evaluate(f"() => {cells}") if "outputs" in cell]
        outputs = [each for cell in code for each in cell["outputs"]]
        assert not [each for each in outputs if each["output_type"] == "error"], outputs
        assert all(cell["execution_count"] for cell in code)
        return {
            name: "".join("".join(each["text"]) for each in outputs if each.get("name") == name)
            for name in ("stdout", "stderr")
        }

    def index_of(self, code):
        """The first code cell that holds this text."""
        cells = self.page.evaluate("jupyterapp.shell.currentWidget.content.model.toJSON().cells")
        return next(i for i, c in enumerate(cells) if "outputs" in c and code in c["source"])

    def scroll_to(self, index):
        scroll = "index => jupyterapp.shell.currentWidget.content.scrollToItem(index, 'start')"
        self.page.evaluate(scroll, index)

    def picture(self, cell):
        """The explorer under a cell, which is given by its index or by some of its code."""
        index = self.index_of(cell) if isinstance(cell, str) else cell
        self.scroll_to(index)
        root = self.cell(index).locator(".graphlens")
        expect(root).to_be_attached(timeout=180_000)
        root.evaluate("element => element.scrollIntoView({block: 'center'})")
        return Picture(root)

    def save(self):
        context = "jupyterapp.shell.currentWidget.context"
        return self.page.evaluate(f"() => {context}.save().then(() => {context}.path)")

    def shut_down(self):
        self.page.evaluate("() => jupyterapp.serviceManager.sessions.shutdownAll()")
