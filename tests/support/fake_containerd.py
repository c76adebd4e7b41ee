"""Answers our client's calls in place of containerd, for what is slow on the real one of tests/e2e."""

import itertools
import json
import signal
import time

from dra.runtimes.containerd import Containerd
from dra.runtimes.protos import containers_pb2, namespaces_pb2, tasks_pb2


class FakeContainerd:
    """Its tasks ignore the stop signal, and have no grace period."""

    def __init__(self, monkeypatch, seconds_to_die=0):
        self.calls, self.tasks, self._records = [], {}, {}
        self._seconds_to_die = seconds_to_die
        self._pids = itertools.count(2**22 + 1)  # above any real one
        monkeypatch.setattr(Containerd, "_call", self._call)

    def run(self, name, chips="", namespaces=()):
        spec = {"process": {"env": [f"ASCEND_VISIBLE_DEVICES={chips}"]}, "linux": {"namespaces": namespaces}}
        self._records[name] = containers_pb2.Container(id=name, labels={"nerdctl/stop-timeout": "0"})
        self._records[name].spec.value = json.dumps(spec).encode()
        self._begin(name)

    def _begin(self, name):
        self.tasks[name] = tasks_pb2.Task(id=name, pid=next(self._pids), status=tasks_pb2.RUNNING)

    async def _call(self, channel, namespace, service, method, request):
        match service.name, method:
            case "Namespaces", "List":
                return namespaces_pb2.ListResponse(namespaces=[{"name": "default"}])
            case "Containers", "Get":
                return containers_pb2.ContainerResponse(container=self._records[request.id])
            case "Tasks", "List":
                return tasks_pb2.ListResponse(tasks=self.tasks.values())
            case "Tasks", "Get":
                return tasks_pb2.GetResponse(process=self.tasks[request.container_id])
        task = self.tasks[request.container_id]
        self.calls.append(f"{method} {task.id}")
        if method == "Kill" and request.signal == signal.SIGKILL:
            task.status, task.exit_status = tasks_pb2.STOPPED, 128 + signal.SIGKILL
            task.exited_at.FromSeconds(int(time.time()) + self._seconds_to_die)
        elif method == "Start":
            self._begin(task.id)
        return tasks_pb2.UnreadResponse()
