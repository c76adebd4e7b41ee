import logging

import pytest

from npu_observe.controller.spans import SpanSender
from tests.support.fleet import running


@pytest.fixture
def spans(monkeypatch):
    sent = []
    monkeypatch.setattr(SpanSender, "send", lambda _, spans: sent.extend(spans))
    return sent


@pytest.fixture
async def fleet(request, tmp_path, caplog, spans):
    """Takes the controller's limits as an indirect parameter. A logged error fails the test."""
    async with running(tmp_path, **getattr(request, "param", {})) as made:
        yield made
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []
