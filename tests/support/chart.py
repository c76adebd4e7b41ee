"""The Helm chart, rendered by a real Helm."""

import atexit
import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.manifests import documents

DIRECTORY = tools.REPOSITORY / "helm/npu-observe"
RELEASED_COMMIT = "c1034ee"


class RefusedError(Exception):
    """Helm refused the values. The message is what it printed."""


@functools.cache
def released():
    """The directory of the released chart, taken from the repository's history."""
    command = ["git", "-C", tools.REPOSITORY, "archive", f"{RELEASED_COMMIT}:helm/npu-observe"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the released chart needs commit {RELEASED_COMMIT}: run git fetch --unshallow")
    directory = Path(tempfile.mkdtemp(prefix="released-chart-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def render(values=None, *, helm="helm", kubernetes="1.34.3", release="npu-observe", directory=DIRECTORY):
    """The chart's objects. `values` is a mapping, or the text of a values file."""
    text = values if isinstance(values, str) else json.dumps(values or {})
    image = [] if "repository" in text else ["--set=image.repository=registry.example/npu-observe"]
    command = [tools.require(helm), "template", release, directory, "--namespace=npu-observe", "--values=-"]
    done = subprocess.run(
        [*command, f"--kube-version={kubernetes}", *image], input=text, capture_output=True, text=True
    )
    if done.returncode:
        raise RefusedError(done.stderr)
    return documents(done.stdout)


def of_kind(objects, kind):
    """The objects of one kind, by name."""
    return {found["metadata"]["name"]: found for found in objects if found["kind"] == kind}


def schema_of(plural):
    definition = of_kind(render(), "CustomResourceDefinition")[f"{plural}.npu-observe.io"]
    (version,) = (each for each in definition["spec"]["versions"] if each["name"] == "v1alpha1")
    return version["schema"]["openAPIV3Schema"]


def undefined(value, schema, path=""):
    """Yield the fields that the API server would drop."""
    if isinstance(value, list):
        for each in value:
            yield from undefined(each, schema["items"], path)
    elif isinstance(value, dict):
        for key, each in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from undefined(each, inner, f"{path}.{key}") if inner else [f"{path}.{key}"]
