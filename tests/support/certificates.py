"""Throwaway certificates."""

import subprocess

from tests.support.tools import require


def self_signed(directory, name, names="IP:127.0.0.1"):
    """The paths of a certificate, which is its own authority, and of its key."""
    command = (
        f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name}"
        f" -addext subjectAltName={names} -keyout {name}.key -out {name}.crt"
    )
    subprocess.run([require("openssl"), *command.split()], cwd=directory, check=True, capture_output=True)
    return directory / f"{name}.crt", directory / f"{name}.key"
