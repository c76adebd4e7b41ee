"""Derives the variables of torchrun, MindSpore, vLLM-Ascend and MindIE from a rank table."""

from collections.abc import Mapping
from typing import Any

_TORCH_PORT = 29500
_MINDSPORE_PORT = 8118


def launcher_variables(table: Mapping[str, Any], rank: int) -> dict[str, str]:
    """Return those of the pod with this rank. As in MindCluster, RANK counts pods and WORLD_SIZE chips."""
    servers = table["server_list"]
    own, first_ip = servers[rank], servers[0]["container_ip"]
    chips, all_chips = len(own["device"]), sum(len(server["device"]) for server in servers)
    values = {
        "MASTER_ADDR": first_ip,
        "MASTER_PORT": _TORCH_PORT,
        "NNODES": len(servers),
        "NODE_RANK": rank,
        "NPROC_PER_NODE": chips,
        "RANK": rank,
        "WORLD_SIZE": all_chips,
        "LOCAL_WORLD_SIZE": chips,
        "MS_SCHED_HOST": first_ip,
        "MS_SCHED_PORT": _MINDSPORE_PORT,
        "MS_WORKER_NUM": all_chips,
        "MS_LOCAL_WORKER": chips,
        "MS_NODE_RANK": rank,
        "MS_SERVER_NUM": 0,
        "HCCL_IF_IP": own["container_ip"],
        "VLLM_HOST_IP": own["container_ip"],
        "MIES_CONTAINER_IP": own["container_ip"],
        "NPU_GROUP_FIRST_RANK": own["device"][0]["rank_id"],
    }
    for super_pod in table.get("super_pod_list", ()):
        if {"server_id": own["server_id"]} in super_pod["server_list"]:
            values["HCCL_LOGIC_SUPERPOD_ID"] = super_pod["super_pod_id"]
    return {name: str(value) for name, value in values.items()}
