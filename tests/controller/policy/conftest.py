import logging

import pytest

from tests.support import upgrading


@pytest.fixture
async def rig(request, tmp_path, caplog, spans):
    """A logged error fails the test."""
    async with upgrading.running(tmp_path, getattr(request, "param", "installer")) as made:
        yield made
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []
