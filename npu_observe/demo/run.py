"""Runs the daemon with a fake API server, a fake kubelet and tenants, in a temporary directory."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.model.options import NodeOptions
from dra.util import tmpfs
from dra.util.tasks import wait_for
from npu_observe.daemon import main
from npu_observe.demo import objects, tenants
from npu_observe.demo.fake_apiserver import FakeApiServer
from npu_observe.demo.fake_kubelet import FakeKubelet
from npu_observe.settings import Settings

_LONGEST_TEMP_DIR = 30  # the sockets' paths must fit in 107 bytes


async def run_demo(
    settings_for: Callable[[NodeOptions, HardwareOptions], Settings], duration: float | None
) -> None:
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1," + os.environ.get("no_proxy", "")
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR else "/tmp"
    async with contextlib.AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npu-demo-", dir=parent)))
        stack.callback(_unmount_shared_memory, root)
        options = NodeOptions(
            node_name=tenants.NODE,
            kubeconfig=root / "kubeconfig",
            config=root / "dra.config",
            kubelet_dir=root / "kubelet",
            cdi_dir=root / "cdi",
            state_dir=root / "state",
        )
        (root / "dra.config").write_text(json.dumps(tenants.CONFIG))
        scenario = tenants.ScenarioFile(root / "scenario.json")
        api = FakeApiServer()
        await api.start(root / "kubeconfig")
        stack.push_async_callback(api.stop)
        api.put("nodes", {"metadata": {"name": tenants.NODE}})
        settings = settings_for(
            options,
            HardwareOptions(backend="simulated", simulate=str(scenario.path), state_dir=options.state_dir),
        )
        node, web = await stack.enter_async_context(main.running(settings))
        kubelet = await FakeKubelet.register(options.kubelet_dir, objects.DRIVER)
        stack.push_async_callback(kubelet.channel.close)
        _greet(settings.web.listen[0], web.port)
        await wait_for(tenants.Tenants(api, kubelet, scenario, node.state).run, duration)


def _greet(host: str, port: int) -> None:
    url = f"http://{f'[{host}]' if ':' in host else host or '127.0.0.1'}:{port}"
    print(
        "\nEight simulated 910B4 chips, with tenants coming and going. Ctrl-C stops it.\n"
        f"  Page      {url}/\n"
        f"  Metrics   {url}/metrics\n"
        f"  Terminal  npu-observe top --url {url}\n",
        flush=True,
    )


def _unmount_shared_memory(root: Path) -> None:
    """The daemon leaves these mounted for running pods, but the demo's pods end with it."""
    for directory in root.glob("state/tmpfs/*"):
        tmpfs.unmount(directory)
