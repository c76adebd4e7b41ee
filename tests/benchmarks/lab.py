"""One benchmark's processes and files, which all go when it ends."""

import asyncio
import contextlib
import itertools
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from dra.util import tmpfs
from tests.benchmarks.apis import StandInApi
from tests.benchmarks.figures import check, eventually
from tests.support import otlp, tools
from tests.support.daemon import clean_environment

_numbers = itertools.count(1)
_IMAGE_VARIABLES = dict(
    re.findall(r"^ENV (PYTHON\w+)=(\S+)$", (tools.REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)
)


@dataclass(frozen=True)
class Sizes:
    interval: float = 5.0  # between samples; probes, scrapes and link readings keep their proportion to it
    cpu_intervals: int = 24  # two rounds of link readings
    idle_seconds: float = 60
    hung_seconds: float = 40
    few: int = 16
    many: int = 256
    most: int = 1000
    scrapes: int = 2000
    renders: int = 50
    prepares: int = 200
    bursts: int = 7
    elsewhere: int = 5000
    cycles: int = 10_000
    warm_up: int = 2000  # cycles; the span queue and the recent traces must have filled
    faults: int = 40
    recoveries: int = 3
    nodes: int = 1000
    placements: int = 5
    commands: int = 3
    groups: int = 1000
    rest_seconds: float = 32  # for idle API connections to close: their number follows the last burst


QUICK = Sizes(
    cpu_intervals=3,
    idle_seconds=5,
    hung_seconds=5,
    most=200,
    scrapes=200,
    renders=10,
    prepares=40,
    bursts=2,
    elsewhere=200,
    cycles=400,
    warm_up=800,
    faults=8,
    recoveries=1,
    nodes=200,
    placements=2,
    commands=1,
    groups=100,
    rest_seconds=0,
)


class Lab(contextlib.AsyncExitStack):
    def __init__(self, sizes, directory, real_api=None):
        super().__init__()
        self.sizes, self.real_api = sizes, real_api
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="npu-bench-", dir=directory)))
        self.callback(lambda: [tmpfs.unmount(path) for path in self.root.glob("*/state/tmpfs/*")])

    def directory(self, kind):
        """Its name is new in this run."""
        path = self.root / f"{kind}-{next(_numbers)}"
        path.mkdir()
        return path

    async def api(self):
        return self.real_api or await self.stand_in_api()

    async def stand_in_api(self):
        api = StandInApi(self.directory("api") / "kubeconfig")
        await api.start()
        self.push_async_callback(api.stop)
        return api

    async def spawn(self, module, *arguments, ready):
        """Run a Python module until `ready` finds something in its output. Returns the process and that."""
        log = self.directory("output") / "log"
        command = [sys.executable, "-m", module, *map(str, arguments)]
        environment = clean_environment() | _IMAGE_VARIABLES
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=tools.REPOSITORY, env=environment, stdout=output, stderr=output
            )
        self.push_async_callback(_end, process, log)

        async def started():
            check(process.poll() is None, f"{module} did not start")
            return ready(log.read_text())

        return process, await eventually(started, f"{module} to start")

    async def baseline(self, name, *paths):
        """Where it listens."""
        return (await self.spawn("tests.benchmarks.baselines", name, *paths, ready=_first_word))[1]

    async def collector(self):
        spans = self.directory("collector") / "spans"
        return Collector((await self.spawn("tests.support.otlp", spans, ready=_first_word))[1], spans)


@dataclass(frozen=True)
class Collector:
    endpoint: str
    file: Path

    def prepares(self, node):
        return sum(
            span.name == "npu.prepare" and span.resource["k8s.node.name"] == node.name
            for span in otlp.read_spans(self.file)
        )

    async def expect(self, node, count):
        async def arrived():
            return self.prepares(node) >= count

        await eventually(arrived, f"the spans of {count} prepares", 20)


def _first_word(text):
    return text.endswith("\n") and text.split()[0]


async def _end(process, log):
    died = process.poll() is not None
    process.terminate()
    try:
        await asyncio.to_thread(process.wait, 20)
    finally:
        process.kill()
    text = log.read_text()
    check(not died, f"{process.args[2]} ended early:\n{text[-2000:]}")
    check("Traceback" not in text, f"{process.args[2]} failed:\n{text[text.find('Traceback') :][:2000]}")
