from playwright.sync_api import expect

from tests.browser.test_large_graphs import LARGE_BODY

RESTART = "() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()"


def test_a_click_after_a_restart_says_what_to_do(notebook_of):
    notebook = notebook_of(LARGE_BODY)
    notebook.run(0)
    picture = notebook.picture(0)
    notebook.page.evaluate(RESTART)
    notebook.wait_until_idle()
    picture.entries("large call").click()
    expect(picture.root).to_contain_text("restarted or stopped. Run this cell again.")
