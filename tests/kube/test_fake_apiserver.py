import pytest

from tests.support import api_contract


@pytest.mark.parametrize("check", api_contract.CHECKS)
async def test_the_fake_server_keeps_the_contract(server, check):
    server.compact()  # version 1 has now expired
    await api_contract.run(check, server.kubeconfig)
