"""Keeps checked copies of the vendor's packages, where only root can change them."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import requests

from dra.hardware.host.paths import find_file
from dra.model.upgrades import Package
from npu_observe.installer.messages import Outcome, StepError

LARGEST_BYTES = 2 << 30
_KEPT = 4  # this driver and firmware, and those before them
_CHUNK_BYTES = 1 << 20
_SILENCE_SECONDS = 60


def source_name(package: Package) -> str:
    """Names the package for people. A URL's query can hold a token, so it is left out."""
    return package.path or package.url.partition("?")[0]


def fetch(package: Package, directory: Path, host_root: Path) -> Path:
    """Returns a copy that has the package's SHA-256. A good copy from an earlier call is used again."""
    copy, partial = directory / f"{package.sha256}.run", directory / "package.partial"
    if not (copy.exists() and _digest(copy) == package.sha256):
        try:
            _save(package, _download(package) if package.url else _read(package, host_root), partial)
            _check(package, partial)
            partial.replace(copy)
        finally:
            partial.unlink(missing_ok=True)
    os.utime(copy)
    for old in sorted(directory.glob("*.run"), key=lambda each: each.stat().st_mtime_ns)[:-_KEPT]:
        old.unlink()
    return copy


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save(package: Package, chunks: Iterator[bytes], path: Path) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            if file.tell() > LARGEST_BYTES:
                message = f"{source_name(package)} is larger than the limit of {LARGEST_BYTES >> 30} GiB"
                raise StepError(Outcome.FAILED, "InvalidPackage", message)


def _check(package: Package, path: Path) -> None:
    name = source_name(package)
    if (found := _digest(path)) != package.sha256:
        message = f"{name} has the SHA-256 {found}, and the policy names {package.sha256}"
        raise StepError(Outcome.FAILED, "ChecksumMismatch", message)
    with path.open("rb") as file:
        if file.read(2) != b"#!":
            message = (
                f"{name} is not a .run file; if it is an archive, unpack it and name the .run file in it"
            )
            raise StepError(Outcome.FAILED, "InvalidPackage", message)


def _read(package: Package, host_root: Path) -> Iterator[bytes]:
    found = find_file(host_root, [package.path])
    if found is None:
        raise StepError(Outcome.FAILED, "PackageNotFound", f"the node has no file {package.path}")
    with found.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _download(package: Package) -> Iterator[bytes]:
    """A server that is away or busy is waited for. One that refuses is a mistake in the policy."""
    name = source_name(package)
    try:
        with requests.get(package.url, stream=True, timeout=_SILENCE_SECONDS) as response:
            if (status := response.status_code) != 200:
                message = f"the server answered {status} for {name}"
                if status >= 500 or status in (408, 429):
                    raise StepError(Outcome.BLOCKED, "DownloadFailing", message)
                raise StepError(Outcome.FAILED, "PackageNotFound", message)
            yield from response.iter_content(_CHUNK_BYTES)
    except ValueError as error:
        raise StepError(Outcome.FAILED, "PackageNotFound", f"{name} is not a usable URL") from error
    except requests.RequestException as error:
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:  # the outer errors quote the whole URL
            cause = inner
        text = str(cause).replace(urlsplit(package.url).query or name, "…")
        raise StepError(Outcome.BLOCKED, "DownloadFailing", f"cannot download {name}: {text}") from error
