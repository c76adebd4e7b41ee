import tempfile
from pathlib import Path

import pytest

from dra.kubelet import sockets
from dra.kubelet.dra_plugin import DraPlugin
from dra.kubelet.protos import health_pb2, registration_pb2


@pytest.mark.parametrize("service", ["v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"])
async def test_health_is_announced_and_served_under_both_of_kubelets_names(service):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # socket paths must stay short
        plugin = DraPlugin(Path(directory), "npu.example", "node-1", None, None)
        plugin.show_health({"npu-0": (False, "too hot")})
        await plugin.keep()
        try:
            async with sockets.dial(Path(directory, "plugins_registry/npu.example-reg.sock")) as channel:
                get_info = channel.unary_unary("/pluginregistration.Registration/GetInfo")
                info = registration_pb2.PluginInfo.FromString(await get_info(b""))
            assert service in info.supported_versions
            async with sockets.dial(Path(info.endpoint)) as channel:
                first = await channel.unary_stream(f"/{service}/NodeWatchResources")(b"").read()
        finally:
            await plugin.stop()
    (health,) = health_pb2.WatchResponse.FromString(first).devices
    assert (health.device.device_name, health.health, health.message) == (
        "npu-0",
        health_pb2.UNHEALTHY,
        "too hot",
    )
