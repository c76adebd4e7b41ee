"""Prints styled lines, and runs a full-screen view that refreshes and scrolls."""

import contextlib
import os
import re
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator, Sequence

from npu_observe.terminal import clip

PLAIN, BOLD, DIM, RED, YELLOW = "", "1", "2", "31", "33"
Line = tuple[str, str]  # printable text, and one of the styles above

_RESIZE_POLL_SECONDS = 0.25
_KEY = re.compile(rb"\x1b[\[O][0-9]*[A-Z~]|.", re.DOTALL)
_LINE_KEYS = {b"j": 1, b"\x1b[B": 1, b"\x1bOB": 1, b"k": -1, b"\x1b[A": -1, b"\x1bOA": -1}
_PAGE_KEYS = {b" ": 1, b"\x1b[6~": 1, b"b": -1, b"\x1b[5~": -1}


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def painted(line: Line) -> str:
    text, style = line
    return (
        f"\x1b[{style}m{text}\x1b[0m" if style and is_terminal() and not os.environ.get("NO_COLOR") else text
    )


def write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, errors="replace").decode(encoding))
    sys.stdout.flush()


def print_lines(lines: Sequence[Line]) -> None:
    write("".join(painted(line) + "\n" for line in lines))


@contextlib.contextmanager
def _taken_over() -> Iterator[None]:
    saved = termios.tcgetattr(sys.stdin)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too restores the terminal
    try:
        tty.setcbreak(sys.stdin)
        write("\x1b[?1049h\x1b[?25l")
        yield
    finally:
        write("\x1b[?25h\x1b[?1049l")
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved)


def watch(
    refresh: Callable[[], None], draw: Callable[[int], Sequence[Line]], seconds: float, pinned: int
) -> None:
    """Show the view until `q` is pressed. `draw` gets the width; its first `pinned` lines do not scroll."""
    offset, shown, due = 0, "", time.monotonic() + seconds
    with _taken_over():
        while True:
            if time.monotonic() >= due:
                refresh()
                due, shown = time.monotonic() + seconds, ""
            columns, rows = shutil.get_terminal_size()
            lines = draw(columns)
            room, scrolling = max(rows - pinned - 1, 1), lines[pinned:]
            offset = max(min(offset, len(scrolling) - room), 0)
            footer = "q quits  ~ estimated  - unknown"
            if len(scrolling) > room:
                footer += f"  ↑↓ scroll ({offset + 1}-{offset + room} of {len(scrolling)})"
            visible = [*lines[:pinned], *scrolling[offset : offset + room], (footer, DIM)][:rows]
            frame = "\n".join("\x1b[2K" + painted((clip(text, columns), style)) for text, style in visible)
            if frame != shown:
                write(f"\x1b[H{frame}\x1b[J")
                shown = frame
            if not select.select([sys.stdin], [], [], min(seconds, _RESIZE_POLL_SECONDS))[0]:
                continue
            for key in _KEY.findall(os.read(sys.stdin.fileno(), 256) or b"q"):
                if key in (b"q", b"Q", b"\x04"):
                    return
                offset += _LINE_KEYS.get(key, 0) + _PAGE_KEYS.get(key, 0) * room
