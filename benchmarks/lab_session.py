"""Times graphlens as it is most used: from running a cell in JupyterLab to the first picture."""

import contextlib
import functools
import tempfile
import time
from pathlib import Path

from benchmarks import tools
from tests.browser.lab import Lab

_PANEL = "jupyterapp.shell.currentWidget"
_TYPE = f"code => {_PANEL}.content.model.cells.get(0).sharedModel.setSource(code)"
_CLEAR = f"""async (code) => {{
  await {_PANEL}.sessionContext.session.kernel.requestExecute({{ code }}).done;
  {_PANEL}.content.model.cells.get(0).outputs.clear();
  await {_PANEL}.context.save();
}}"""
_SHOW = "import graphlens\nexplorer = graphlens.show({!r})\ndisplay(explorer)"
_TIDY = """
import gc, benchmarks.serve
explorer.close()
del explorer
benchmarks.serve.clear_our_caches()
gc.collect()
"""
# After a reload, JupyterLab goes on starting for a moment once its kernel is idle.
_SECONDS_TO_SETTLE = 1


class LabSession:
    """Stands in for a `tools.Session`."""

    def __init__(self, tool, browser, folder):
        with contextlib.ExitStack() as stack:
            lab = stack.enter_context(Lab(Path(tempfile.mkdtemp(dir=folder))))
            profile = stack.enter_context(contextlib.closing(tools.profile_for(tool, browser)))
            self._notebook = lab.open(profile.new_page(), [""])
            self._loads_extension = tool == tools.EXTENSION_LOADED
            self.close = stack.pop_all().close

    @contextlib.contextmanager
    def picture(self, path, timeout):
        notebook, page = self._notebook, self._notebook.page
        if self._loads_extension:
            page.evaluate(_TYPE, "%reload_ext graphlens")
            notebook.command("notebook:run-cell")
            notebook.wait_until_idle()
            time.sleep(_SECONDS_TO_SETTLE)
        page.evaluate(_TYPE, _SHOW.format(str(path)))
        run_cell = functools.partial(notebook.command, "notebook:run-cell")
        yield tools.first_picture(page, run_cell, time.time(), timeout), page
        # The next round has to send the viewer again, to a page that has never run it.
        page.evaluate(_CLEAR, _TIDY)
        page.reload()
        notebook.wait_until_idle()
        time.sleep(_SECONDS_TO_SETTLE)
