import pytest

from tests.node.conftest import site  # noqa: F401
from tests.node.test_containers import core  # noqa: F401
from tests.support.browser import Browser
from tests.support.served_node import node  # noqa: F401


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()
