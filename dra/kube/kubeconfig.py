"""Finds and merges kubeconfig files by kubectl's rules, for the daemon and for every command."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from dra.kube.decoding import Json
from dra.util.errors import InputError
from dra.util.text import read_text

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# The fields that would otherwise win over a flag.
_REPLACES = {
    "certificate-authority": ("certificate-authority-data", "insecure-skip-tls-verify"),
    "insecure-skip-tls-verify": ("certificate-authority", "certificate-authority-data"),
    "token": ("tokenFile", "exec"),
    "as": ("as-uid", "as-groups", "as-user-extra"),
}


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    """The chosen context's cluster and user entries, with every file's path made absolute."""

    source: str  # where it came from, for messages
    cluster: Json
    user: Json
    namespace: str


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class Overrides:
    """What kubectl's flags change: which entries the context uses, and fields of those entries."""

    cluster_name: str | None = None
    user_name: str | None = None
    cluster: Json = field(default_factory=dict)
    user: Json = field(default_factory=dict)


def in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def find_files(given: Path | None) -> list[Path]:
    """The given file, else those in KUBECONFIG, else ~/.kube/config. No file means the pod's account."""
    if given:
        return [given]
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]
    existing = [path for path in candidates if os.path.exists(path)]
    return existing or ([] if in_pod() else listed[:1])  # reading a missing file names it in the error


def is_available(given: Path | None) -> bool:
    return in_pod() or bool(find_files(given))


def load(given: Path | None, context: str | None = None, overrides: Overrides | None = None) -> Context:
    overrides = overrides or Overrides()
    if files := find_files(given):
        return _merged(files, context, overrides)
    if name := context or overrides.cluster_name or overrides.user_name:
        kind = "context" if context else "entry"
        raise InputError(f"there is no kubeconfig to hold the {kind} {name}; give --kubeconfig FILE")
    if "server" in overrides.cluster:  # the pod's token is not for another server
        return _overridden(Context("the command line", {}, {}, "default"), overrides)
    return _overridden(_service_account(), overrides)


def names(given: Path | None, kind: str) -> list[str]:
    """Lists the names of the contexts, clusters or users."""
    return sorted(name for each, name in _entries(find_files(given))[0] if each == kind)


def _overridden(context: Context, overrides: Overrides) -> Context:
    def changed(entry: Json, changes: Json) -> Json:
        replaced = {each for key in changes for each in _REPLACES.get(key, (f"{key}-data",))}
        return {key: value for key, value in entry.items() if key not in replaced} | changes

    cluster, user = changed(context.cluster, overrides.cluster), changed(context.user, overrides.user)
    if "server" in overrides.cluster and "://" not in cluster["server"]:
        cluster["server"] = f"https://{cluster['server']}"
    return Context(context.source, cluster, user, context.namespace)


def unusable(source: object, cause: object) -> InputError:
    return InputError(f"{source}: not a usable kubeconfig: {' '.join(str(cause).split())}")


def _service_account() -> Context:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    token = SERVICE_ACCOUNT / "token"
    if not (host and port and os.path.exists(token)):
        cause = f"{token} is missing" if host and port else "KUBERNETES_SERVICE_HOST or its port is not set"
        raise InputError(f"not in a cluster ({cause}); give --kubeconfig FILE")
    namespace = ""
    with contextlib.suppress(InputError):
        namespace = read_text(SERVICE_ACCOUNT / "namespace").strip()
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    return Context(str(SERVICE_ACCOUNT), cluster, {"tokenFile": str(token)}, namespace or "default")


def _entries(files: list[Path]) -> tuple[dict[tuple[str, str], Json], str]:
    """The first file to set the current context, or to define a name, wins. Entries are never mixed."""
    entries: dict[tuple[str, str], Json] = {}
    name = ""
    for path in files:
        try:
            config = _read(path)
            name = name or str(config.get("current-context") or "")
            for kind in ("context", "cluster", "user"):
                for each in config.get(f"{kind}s") or ():
                    entries.setdefault((kind, str(each["name"])), _resolved(each.get(kind) or {}, path))
        except (LookupError, TypeError, AttributeError) as error:
            raise unusable(path, "it needs lists of named contexts, clusters and users") from error
    return entries, name


def _merged(files: list[Path], name: str | None, overrides: Overrides) -> Context:
    entries, current = _entries(files)
    source, name = os.pathsep.join(map(str, files)), name or current
    if not (name or overrides.cluster_name or "server" in overrides.cluster):
        raise unusable(source, "no current context is set; run `kubectl config use-context NAME`")
    for kind, wanted in (
        ("context", name),
        ("cluster", overrides.cluster_name),
        ("user", overrides.user_name),
    ):
        if wanted and (kind, wanted) not in entries:
            raise unusable(source, f"it has no {kind} {wanted}; see `kubectl config get-{kind}s`")
    context = entries.get(("context", name), {})
    cluster = entries.get(("cluster", overrides.cluster_name or str(context.get("cluster"))), {})
    user = entries.get(("user", overrides.user_name or str(context.get("user"))), {})
    chosen = _overridden(Context(source, cluster, user, str(context.get("namespace", "default"))), overrides)
    if not chosen.cluster.get("server"):
        raise unusable(source, f"the context {name} names no cluster that has a server")
    if not str(chosen.cluster["server"]).startswith(("https://", "http://")):
        raise unusable(source, f"the server of the context {name} must start with https:// or http://")
    return chosen


def _read(path: Path) -> Json:
    try:
        return yaml.safe_load(read_text(path)) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # their text would quote the secrets
        mark = getattr(error, "problem_mark", None)
        raise unusable(path, "not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from error


def _resolved(entry: Json, path: Path) -> Json:
    """Drops empty fields, and reads a relative path from the directory of the file that holds it."""
    directory = path.absolute().parent
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry |= {key: str(directory / entry[key]) for key in _FILE_FIELDS if key in entry}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(directory / command)}
    return entry
