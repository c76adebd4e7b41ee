import pytest

from tests.support.browser import Browser
from tests.support.served_node import node  # noqa: F401


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()
