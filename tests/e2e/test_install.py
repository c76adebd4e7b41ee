"""The package works away from the checkout."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, STDOUT

import pytest

from tests.support import image, tools


def run(*arguments, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, arguments)), stdout=PIPE, stderr=STDOUT, text=True, env=env, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the work tree as it is now, without what git ignores."""
    git, directory = tools.require("git"), tmp_path_factory.mktemp("source")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=tools.REPOSITORY)
    for name in listed.split("\0"):
        if (tools.REPOSITORY / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tools.REPOSITORY / name, directory / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "--message=Snapshot"]):
        run(git, *command, cwd=directory)
    return directory


def install_and_run_demo(source, directory, origin):
    directory.mkdir()
    # The image's wheels save a download where they fit this Python; pip fetches what they lack.
    pinned = ["--find-links", image.wheels(), *(["--no-index"] if sys.version_info[:2] == (3, 11) else [])]
    package = f"git+{source.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", *pinned, "--wheel-dir", directory, source)
        [package] = directory.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
    python = directory / "venv/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *pinned,
        package,
        cwd=directory,
    )

    where = run(python, "-c", "import npu_observe; print(npu_observe.__file__)", cwd=directory)
    output = run(
        python.with_name("npu-observe"), "demo", "--duration=5", "--listen=127.0.0.1:0", cwd=directory
    )

    assert where.startswith(str(directory / "venv"))
    assert all(f"mode={mode}" in output for mode in ("full", "soft", "hard")), output
    assert "Traceback" not in output


@pytest.mark.timeout(300)
def test_the_demo_runs_when_installed_from_a_wheel_and_from_a_git_url(source, tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(install_and_run_demo, source, tmp_path / origin, origin)
            for origin in ("wheel", "git")
        ]
    for finished in runs:
        finished.result()
