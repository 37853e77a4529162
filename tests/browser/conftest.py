import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import Lab, chromium
from tests.browser.picture import Picture
from tests.forked_python import forked_kernel

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


def new_page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(60_000)
    page.requests = []
    page.on("request", lambda request: page.requests.append(request.url))
    return page


def assert_only_own_requests(page):
    """Fail if the page asked for anything but its own file or its own server."""
    own = re.compile(r"file:|blob:|data:|http://127\.0\.0\.1:")
    requests, page.requests = page.requests, []
    assert [url for url in requests if not own.match(url)] == []


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page
    assert_only_own_requests(page)


@pytest.fixture(scope="package")
def shared_page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture
def exported(page, tmp_path):
    """Saves an explorer and opens the file, offline."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda entry: entry.type == "error" and faults.append(entry.text))
    page.set_viewport_size({"width": 1000, "height": 700})
    page.context.set_offline(True)

    def exported(explorer):
        page.goto(explorer.save(tmp_path / "ünï côde.html").as_uri())
        return Picture(page.locator(".graphlens"))

    yield exported
    assert faults == []
    assert len({url for url in page.requests if url.startswith("file:")}) == 1


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), kernel=forked_kernel()) as lab:
        yield lab


@pytest.fixture
def notebook_of(lab, request):
    """Opens notebooks in a JupyterLab that stays loaded, or in `page` if the test takes that."""
    is_own = "page" in request.fixturenames
    page, opened = request.getfixturevalue("page" if is_own else "shared_page"), []

    def notebook_of(*cells, **options):
        opened.append(lab.open(page, cells, is_loaded=page.url.startswith(lab.url), **options))
        return opened[-1]

    yield notebook_of
    for notebook in opened:
        notebook.shut_down()
    if not is_own:
        page.evaluate("() => [...jupyterapp.shell.widgets()].forEach((each) => each.dispose())")
        assert_only_own_requests(page)
