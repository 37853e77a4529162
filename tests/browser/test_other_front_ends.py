from playwright.sync_api import expect

CELLS = (
    "%load_ext graphlens\nimport graphlens\nfrom tests.stories import *",
    "nested = nested_control_flow()\nnested(4)\nexplorer = %graphlens nested\nexplorer",
)


def test_notebook_7_opens_a_loop_and_tells_python_what_was_clicked(notebook_of, page):
    wait = (
        "import time\nwhile not explorer.selected: time.sleep(0.1)\nprint(explorer.selected.path)"
    )
    notebook = notebook_of(*CELLS, wait, app="notebook")
    assert page.evaluate("jupyterapp.name") == "Jupyter Notebook"
    notebook.run(0, 1)

    picture = notebook.picture(1).click("While i < n")

    assert picture.find("If i % 2")
    expect(picture.sites).to_contain_text("Cell [2] line 2")
    assert notebook.run(2) == "while\n"
