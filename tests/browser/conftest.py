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


@pytest.fixture
def page(browser):
    """Fails the test if the page asks for anything but its own file or its own server."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(60_000)
    page.requests = []
    page.on("request", lambda request: page.requests.append(request.url))
    yield page
    page.close()
    own = re.compile(r"file:|blob:|data:|http://127\.0\.0\.1:")
    assert [url for url in page.requests if not own.match(url)] == []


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
def notebook_of(lab, page):
    opened = []

    def notebook_of(*cells, **options):
        opened.append(lab.open(page, cells, **options))
        return opened[-1]

    yield notebook_of
    for notebook in opened:
        notebook.shut_down()
