"""Finds the kubeconfig."""

import contextlib
import os
from pathlib import Path

import yaml

from dra.kube.client import Json

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def find_kubeconfig(given: Path | None, context: str | None = None) -> Path | None:
    """None means the pod's service account. Of several in KUBECONFIG, the one that defines the context."""
    if given:
        return given
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    if not listed:
        usual = Path(os.path.expanduser("~/.kube/config"))
        return usual if os.path.exists(usual) else None
    return next((path for path in listed if _context(path, context) is not None), listed[0])


def _context(kubeconfig: Path, name: str | None) -> Json | None:
    try:
        config = yaml.safe_load(kubeconfig.read_bytes())
        wanted = name or config["current-context"]
        return next((dict(each["context"]) for each in config["contexts"] if each["name"] == wanted), None)
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError):  # connecting reports it
        return None


def default_namespace(kubeconfig: Path | None, context: str | None) -> str:
    if kubeconfig is not None:
        return str((_context(kubeconfig, context) or {}).get("namespace") or "default")
    with contextlib.suppress(OSError):
        return _OWN_NAMESPACE.read_text().strip()
    return "default"
