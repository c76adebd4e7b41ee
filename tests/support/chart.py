"""The Helm chart, rendered by a real Helm."""

import json
import subprocess

from tests.support import tools
from tests.support.manifests import documents

DIRECTORY = tools.REPOSITORY / "helm/npu-observe"


class RefusedError(Exception):
    pass


def render(values=None, *, helm="helm", kubernetes="1.34.3", release="npu-observe"):
    """The chart's objects. `values` is a mapping, or the text of a values file."""
    text = values if isinstance(values, str) else json.dumps(values or {})
    image = [] if "repository" in text else ["--set=image.repository=registry.example/npu-observe"]
    command = [tools.require(helm), "template", release, DIRECTORY, "--namespace=npu-observe", "--values=-"]
    done = subprocess.run(
        [*command, f"--kube-version={kubernetes}", *image], input=text, capture_output=True, text=True
    )
    if done.returncode:
        raise RefusedError(done.stderr)
    return documents(done.stdout)


def of_kind(objects, kind):
    """The objects of one kind, by name."""
    return {found["metadata"]["name"]: found for found in objects if found["kind"] == kind}
