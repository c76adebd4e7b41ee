"""Reads from containerd's settings whether it gives containers the devices of our CDI files."""

import contextlib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from dra.hardware.host import cgroups, paths
from dra.model.checks import Check, fail, ok, skip, warn

_USUAL_CONFIG = "/etc/containerd/config.toml"
_USUAL_CDI_DIRS = ("/etc/cdi", "/var/run/cdi")
_CRI_PLUGINS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "cri")


def _containerd_config(host_root: Path) -> tuple[Path, str] | None:
    """The root that containerd sees, and its config file there. None if there is no sign of containerd."""
    for comm in sorted(cgroups.proc_directory(host_root).glob("[0-9]*/comm")):
        with contextlib.suppress(OSError):
            if comm.read_text(errors="replace").strip() != "containerd":
                continue
            command = (comm.parent / "cmdline").read_text(errors="replace")
            given = re.search("\0(?:-c|--?config)[\0=]([^\0]+)", command)
            path = given[1] if given else _USUAL_CONFIG
            if "/docker/" in path:  # Docker's own copy serves no kubelet
                continue
            if not path.startswith("/"):
                path = os.path.join(os.readlink(comm.parent / "cwd"), path)
            return (comm.parent / "root" if os.path.isdir(comm.parent / "root") else host_root), path
    return (host_root, _USUAL_CONFIG) if paths.find_file(host_root, [_USUAL_CONFIG]) else None


def _cri_settings(root: Path, path: str, depth: int = 0) -> dict[str, Any]:
    """Its CRI settings and `version`. Imported files override the one that imports them."""
    try:
        config = tomllib.loads(paths.under_root(root, path).read_text(errors="replace"))
    except FileNotFoundError:
        return {}
    settings = {"version": config.get("version", 1)}
    for plugin in _CRI_PLUGINS:
        settings |= config.get("plugins", {}).get(plugin, {})
    for pattern in config.get("imports", ()) if depth < 4 else ():
        directory, name = os.path.split(os.path.join(os.path.dirname(path), pattern))
        for found in sorted(paths.under_root(root, directory).glob(name)):
            settings |= _cri_settings(root, f"{directory}/{found.name}", depth + 1) | {
                "version": settings["version"]
            }
    return settings


def check_cdi(host_root: Path, cdi_dir: Path, runtime: str | None) -> Check:
    """`runtime` is as the Node reports it, such as containerd://2.0.4."""
    name, _, version_text = (runtime or "containerd").partition("://")
    if name != "containerd":
        return skip("cdi", f"only containerd's settings are known here, and the runtime is {name}")
    version = tuple(map(int, re.findall(r"\d+", version_text)[:3]))
    if version and version < (1, 7, 2):
        return fail(
            "cdi", f"containerd {version_text} ignores kubelet's CDI devices", "upgrade it to 1.7.2 or later"
        )
    place = _containerd_config(host_root)
    if place is None:
        return skip("cdi", "containerd was not found", "run on the node, or give --host-root")
    try:
        return _judge_cdi(_cri_settings(*place), place[1], version, cdi_dir)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        return skip("cdi", f"cannot read {place[1]}: {error}")


def _judge_cdi(settings: dict[str, Any], path: str, version: tuple[int, ...], cdi_dir: Path) -> Check:
    is_recent = version >= (2,) or settings.get("version", 1) >= 3
    enabled = settings.get("enable_cdi", is_recent or (False if version else None))
    fix = f"set enable_cdi = true in the CRI section of {path}, and restart containerd"
    if enabled is None:
        return warn("cdi", f"{path} does not enable CDI, which is off by default before containerd 2", fix)
    if not enabled:
        return fail("cdi", "containerd has CDI off, so pods start without their chips", fix)
    directories = settings.get("cdi_spec_dirs", _USUAL_CDI_DIRS)
    same = {os.path.normpath(each).removeprefix("/var") for each in directories if "/run/" in each}
    if cdi_dir not in map(Path, directories) and str(cdi_dir).removeprefix("/var") not in same:
        message = f"containerd reads CDI files in {', '.join(directories)}, not in {cdi_dir}"
        return fail("cdi", message, f"change --cdi-dir, or cdi_spec_dirs in {path}")
    return ok("cdi", f"{path} has CDI on, for {cdi_dir}")
