"""Runs `explain` against the real node."""

import asyncio

from dra.kube.client import Client
from npu_observe.explain.workload import explain


def explained(cluster, name, kind="pod"):
    """In this process: starting the command for every case would take most of the test's time."""

    async def ask():
        async with await Client.connect(cluster.kubeconfig) as api:
            return await explain(api, kind, "default", name)

    with cluster.network():
        return asyncio.run(ask())
