"""Programs that some tests need. `tests/e2e/real-node install` fetches most of them."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DIRECTORY = Path(
    os.environ.get("REAL_NODE_TOOLS")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-observe" / "tools"
)
_OTHER_NAMES = {"cc": ("gcc", "clang"), "chromium": ("chromium-browser", "google-chrome")}


def find(name):
    """Return the program's path or None. Our pinned copies come before those on PATH."""
    if name == "helm4":
        return shutil.which(DIRECTORY / "helm4/bin/helm")
    directories = (DIRECTORY / "debian/usr/bin", DIRECTORY / "conda/bin", os.environ.get("PATH", os.defpath))
    path = os.pathsep.join(map(str, directories))
    found = (shutil.which(candidate, path=path) for candidate in (name, *_OTHER_NAMES.get(name, ())))
    return next(filter(None, found), None)


def require(name):
    """Return the program's path. Without it the test is skipped, or fails under CI=true."""
    return find(name) or unavailable(f"{name} is not installed; see docs/development.md")


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)
