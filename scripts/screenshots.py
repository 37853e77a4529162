"""Takes the manual's screenshots from the course, in a real JupyterLab."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests import course
from tests.browser.lab import REPOSITORY, Lab, chromium
from tests.forked_python import forked_kernel

RESNET = "import graphlens, keras\ngraphlens.show(keras.applications.ResNet50(weights=None))"
THEMES = {"dark": "JupyterLab Dark", "light": "JupyterLab Light"}


def explorer(lab, page, number, code):
    """Runs a lesson as far as the cell that holds `code`."""
    cells = [cell.source for cell in course.lesson(number).cells if cell.cell_type == "code"]
    last = next(index for index, cell in enumerate(cells) if code in cell)
    notebook = lab.open(page, cells[: last + 1])
    notebook.run_all()
    return notebook, notebook.picture(last)


def save(picture, name) -> None:
    picture.page.mouse.move(0, 0)
    picture.ready().root.screenshot(path=REPOSITORY / f"docs/images/{name}.png")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(Path(folder), kernel=forked_kernel()) as lab,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
        notebook, picture = explorer(lab, page, 1, "%graphlens model")
        picture.click("While").click("f = Sigmoid")
        for name, theme in THEMES.items():
            notebook.command("apputils:change-theme", theme=theme)
            page.wait_for_selector(f'.graphlens[data-theme="{name}"][data-state="ready"]')
            save(picture, f"lstm-{name}")

        _, picture = explorer(lab, page, 4, "%graphlens model")
        picture.click("While").click("f = Sigmoid").press_button("Show values")
        expect(picture.inspector.locator(".heatmaplayer image")).to_be_visible(timeout=60_000)
        save(picture, "forget-gate")

        notebook = lab.open(page, [RESNET])
        notebook.run_all()
        save(notebook.picture(0).click("^conv3"), "resnet50")

        save(explorer(lab, page, 8, "def fit_line")[1], "broadcast")

        page.set_viewport_size({"width": 1440, "height": 640})
        _, picture = explorer(lab, page, 2, "class Cell")
        save(picture, "retracing")


if __name__ == "__main__":
    main()
