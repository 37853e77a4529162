"""Takes the README's screenshots from the demo notebook, in a real JupyterLab."""

import tempfile
from pathlib import Path

import nbformat

from tests.browser.lab import REPOSITORY, Lab, chromium

THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}


def main() -> None:
    demo = nbformat.read(REPOSITORY / "notebooks/01_inside_an_lstm.ipynb", as_version=4)
    cells = [cell.source for cell in demo.cells if cell.cell_type == "code"][:3]
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
        notebook = lab.open(page, cells)
        notebook.run(0, 1, 2)
        picture = notebook.picture(2).click("While").click("f = Sigmoid")
        page.mouse.move(0, 0)
        for name, theme in THEMES.items():
            notebook.command("apputils:change-theme", theme=theme)
            page.wait_for_selector(f'.graphlens[data-theme="{name}"][data-state="ready"]')
            page.wait_for_selector("#jupyterlab-splash", state="detached")
            picture.root.screenshot(path=REPOSITORY / f"docs/images/lstm-{name}.png")


if __name__ == "__main__":
    main()
