"""Runs the controller and its page on a fake API server with a made-up fleet."""

import contextlib
import dataclasses
import os
import shlex
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from dra.util.tasks import wait_for
from dra.util.wording import counted
from npu_observe.controller import main
from npu_observe.controller.options import ControllerOptions
from npu_observe.demo.fleet import DemoFleet
from npu_observe.fleet import page


@contextlib.asynccontextmanager
async def running(fleet: DemoFleet, options: ControllerOptions) -> AsyncIterator[tuple[int, Path]]:
    """Gives the page's port, and a kubeconfig that leads to the fleet."""
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1," + os.environ.get("no_proxy", "")
    async with contextlib.AsyncExitStack() as stack:
        kubeconfig = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npu-demo-"))) / "kubeconfig"
        fleet.build()
        await fleet.api.start(kubeconfig)
        stack.push_async_callback(fleet.api.stop)
        options = dataclasses.replace(options, kubeconfig=kubeconfig)
        controller = await stack.enter_async_context(main.running(options, routes=page.routes))
        yield controller.web.port, kubeconfig


async def run_demo(size: int, options: ControllerOptions, duration: float | None) -> None:
    fleet, host = DemoFleet(size), options.web.listen[0]
    async with running(fleet, options) as (port, kubeconfig):
        url = f"http://{f'[{host}]' if ':' in host else host or '127.0.0.1'}:{port}"
        print(
            f"\nThe real controller on {counted(size, 'made-up node')}. Ctrl-C stops it.\n"
            "A training group loses a chip after about 15 s, and then once a minute.\n"
            f"  Page      {url}/\n"
            f"  Metrics   {url}/metrics\n"
            f"  Terminal  npu-observe status --kubeconfig {shlex.quote(str(kubeconfig))}\n",
            flush=True,
        )
        await wait_for(fleet.run, duration)
