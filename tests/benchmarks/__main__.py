"""Measure the real daemon and controller beside their baselines. A C stand-in answers the vendor calls.

"PSS alone" is the PSS that its processes would have if no other program mapped their files.
Exits with 1 if something could not be measured. A missed target is only reported.
"""

import argparse
import asyncio
import compileall
import contextlib
import dataclasses
import json
import signal
import sys
import time
from pathlib import Path

from tests.benchmarks import (
    api_load,
    controller_soak,
    faults,
    fleet,
    footprint,
    machine,
    preparing,
    scraping,
    soak,
)
from tests.benchmarks.apis import RealApi
from tests.benchmarks.figures import NotMeasured, markdown
from tests.benchmarks.lab import QUICK, Lab, Sizes
from tests.support import chart, cluster, real_node, tools

BENCHMARKS = {
    "footprint": footprint.footprint,
    "scrape": scraping.scrape,
    "hung": scraping.hung,
    "prepare": preparing.prepare,
    "burst": preparing.burst,
    "held": preparing.held,
    "scale": footprint.scale,
    "soak": soak.soak,
    "fault": faults.withholding,
    "recovery": faults.recovery,
    "fleet": fleet.fleet,
    "groups": controller_soak.soak,
    "api": api_load.api_load,  # last: it leaves the API server crowded
}
_NEED_KUBERNETES = ("recovery", "fleet", "api")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        epilog="benchmarks:\n" + "\n".join(f"  {name:10} {run.__doc__}" for name, run in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="short runs, for a rough idea")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    parser.add_argument(
        "--stand-in-api", action="store_true", help="no real API server, and no need for root"
    )
    parser.add_argument("--directory", type=Path, default="/var/tmp", help="on a disk (default: %(default)s)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if sys.platform != "linux" or not tools.find("cc"):
        parser.error("the benchmark needs Linux and a C compiler")
    args.directory = args.directory.resolve()
    if not args.directory.is_dir() or machine.filesystem(args.directory) in ("tmpfs", "ramfs"):
        parser.error(f"{args.directory} is not a directory on a disk; name one with --directory")
    if args.stand_in_api and (needy := [name for name in args.names if name in _NEED_KUBERNETES]):
        parser.error(f"the {needy[0]} benchmark needs a real API server")
    if not args.stand_in_api and (obstacle := real_node.obstacle()):
        parser.error(f"{obstacle}; or use --stand-in-api")
    possible = [name for name in BENCHMARKS if name not in _NEED_KUBERNETES or not args.stand_in_api]
    args.names = [name for name in possible if name in args.names or not args.names]
    return args


async def measure(args, kubeconfig):
    figures, failures = {}, {}
    async with contextlib.AsyncExitStack() as stack:
        if api := kubeconfig and RealApi(kubeconfig):
            stack.push_async_callback(api.stop)
            await api.start()
        for name in args.names:
            began = time.monotonic()
            try:
                async with Lab(QUICK if args.quick else Sizes(), args.directory, api) as lab:
                    measured = await BENCHMARKS[name](lab)
                figures[name] = measured
            except Exception as error:  # the others' figures are still worth having
                failures[name] = str(error) if isinstance(error, NotMeasured) else repr(error)
            outcome = f"failed: {failures[name]}" if name in failures else "done"
            print(f"{name}: {time.monotonic() - began:.0f} s, {outcome}", file=sys.stderr)
    return figures, failures


def main():
    args = parse_arguments()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    for package in ("dra", "npu_observe"):  # as in the image; compiling at each start would cost memory
        compileall.compile_dir(tools.REPOSITORY / package, quiet=1)
    setting = machine.describe(args.directory) | {"vendor calls": "C stand-in", "API server": "stand-in"}
    setting["run"] = "quick" if args.quick else "full"
    with contextlib.ExitStack() as stack:
        kubeconfig = None
        if not args.stand_in_api:
            real = stack.enter_context(cluster.running(api_only=True))
            real.apply(list(chart.of_kind(chart.render(), "CustomResourceDefinition").values()))
            stack.enter_context(real.network())
            kubeconfig, setting["API server"] = real.kubeconfig, real.api("GET", "/version")["gitVersion"]
        figures, failures = asyncio.run(measure(args, kubeconfig))
    if args.json:
        rows = [
            {"benchmark": name, **dataclasses.asdict(figure), "ratio": figure.ratio, "met": figure.met}
            for name, some in figures.items()
            for figure in some
        ]
        print(json.dumps({"setting": setting, "figures": rows, "failures": failures}, indent=2))
    else:
        print(markdown([figure for some in figures.values() for figure in some]))
        print(*(f"- **{name} was not measured**: {why}\n" for name, why in failures.items()), sep="")
        print("; ".join(f"{key}: {value}" for key, value in setting.items()))
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
