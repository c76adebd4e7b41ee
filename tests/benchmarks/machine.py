"""The machine, and what a process and its descendants take of it, from /proc."""

import array
import contextlib
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.figures import check

MIB = 1 << 20
_PAGE = os.sysconf("SC_PAGE_SIZE")
_RESIDENT_FILE_PAGE = 1 << 63 | 1 << 61  # bits of /proc/PID/pagemap


class Memory(NamedTuple):
    """In MiB.

    The kernel's PSS falls with every other Python on the machine, the benchmark included. In a
    container nothing else maps our files, so `pss_alone` charges us each of their pages once, in full.
    """

    pss_alone: float
    pss: float
    rss: float
    uss: float
    anonymous: float
    processes: int

    def __str__(self):
        return (
            f"{self.processes} processes; RSS {self.rss:.1f}, USS {self.uss:.1f}, "
            f"anonymous {self.anonymous:.1f}, PSS beside this machine's other programs {self.pss:.1f} MiB"
        )


def _stat(pid):
    """From the third field on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def family(pid):
    parents = {}
    for other in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            parents[other] = int(_stat(other)[1])
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def _of_each(pid, read):
    results = [read(pid)]
    for member in family(pid)[1:]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a worker has just ended
            results.append(read(member))
    return results


def cpu_seconds(pid):
    """With the children that have ended."""
    return sum(_of_each(pid, lambda each: sum(map(int, _stat(each)[11:15])))) / os.sysconf("SC_CLK_TCK")


def entries(pid, kind):
    """How many of "fd" or "task"."""
    return sum(_of_each(pid, lambda each: len(os.listdir(f"/proc/{each}/{kind}"))))


def _file_pages(pid):
    pages = set()
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            if inode != "0":
                start, end = (int(address, 16) // _PAGE for address in span.split("-"))
                flags = array.array("Q", os.pread(pagemap.fileno(), 8 * (end - start), 8 * start))
                pages.update(
                    (device, inode, number)
                    for number, entry in enumerate(flags, int(offset, 16) // _PAGE)
                    if entry & _RESIDENT_FILE_PAGE == _RESIDENT_FILE_PAGE
                )
    return pages


def memory(pid):
    found = _of_each(pid, lambda each: (Path(f"/proc/{each}/smaps_rollup").read_text(), _file_pages(each)))
    text, pages = "".join(text for text, _ in found), set().union(*(pages for _, pages in found))
    check(pages, "/proc/PID/pagemap shows no pages")

    def total(field):
        return sum(map(int, re.findall(rf"^(?:{field}): +(\d+) kB", text, re.MULTILINE))) / 1024

    anonymous, uss = total("Anonymous"), total("Private_Clean|Private_Dirty")
    return Memory(
        anonymous + len(pages) * _PAGE / MIB, total("Pss"), total("Rss"), uss, anonymous, len(found)
    )


def filesystem(path):
    command = ["findmnt", "--noheadings", "--output=FSTYPE", "--target", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]


def describe(directory):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * _PAGE / MIB / 1024:.0f} GiB",
        "disk": filesystem(directory),
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "load before the run": round(os.getloadavg()[0], 2),
    }


def peak_rss(pid):
    """In MiB; 0 once the process has ended."""
    found = re.search(r"^VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) / 1024 if found else 0
