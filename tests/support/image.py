"""Builds the project's Dockerfile with buildah, on the base that `real-node install` made."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support import tools

REPOSITORY = "localhost/npu-observe"
TAG = "e2e"
_IMAGE_PYTHON = "3.11"


@contextlib.contextmanager
def _locked(directory):
    """Tests run in several processes, and only one of them may fill a directory."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{arguments}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def wheels():
    """A directory with the pinned dependencies and the build backend, downloaded once."""
    pins = tools.REPOSITORY / "requirements.txt"
    backend = tomllib.loads((tools.REPOSITORY / "pyproject.toml").read_text())["build-system"]["requires"]
    directory = (
        tools.DIRECTORY / f"wheels-{hashlib.sha256(f'{pins.read_text()}{backend}'.encode()).hexdigest()[:12]}"
    )
    with _locked(directory):
        if (directory / "complete").exists():
            return directory
        wanted = ["--only-binary=:all:", f"--python-version={_IMAGE_PYTHON}", "-r", pins, *backend]
        _run(sys.executable, "-m", "pip", "download", "--dest", directory, *wanted)
        (directory / "complete").touch()
    return directory


def build(directory):
    """Return an archive of the image, which the first caller makes in `directory`."""
    archive = directory / "image.tar"
    with _locked(directory):
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                _build(Path(scratch)).rename(archive)
    return archive


def _build(directory):
    base = tools.DIRECTORY / "python-base.tar"
    if not base.exists():
        tools.unavailable("the base image is missing: run tests/e2e/real-node install")
    program, archive = tools.require("buildah"), directory / "image.tar"

    def buildah(*arguments):
        storage = [
            "--root",
            directory / "storage",
            "--runroot",
            directory / "run",
            "--storage-driver=overlay",
        ]
        # Its mounts end with its own namespace, however the build ends.
        environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
        return _run("unshare", "--mount", program, *storage, *arguments, env=environment)

    container = buildah("from", "scratch")
    buildah("add", container, base, "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, "localhost/python-base")
    buildah(
        "build",
        "--pull-never",
        "--build-arg=BASE=localhost/python-base",
        "--build-arg=PIP_OPTIONS=--no-index --find-links /wheels",
        f"--volume={wheels()}:/wheels:ro",
        f"--tag={REPOSITORY}:{TAG}",
        tools.REPOSITORY,
    )
    buildah("push", f"{REPOSITORY}:{TAG}", f"docker-archive:{archive}:{REPOSITORY}:{TAG}")
    return archive
