"""pyproject.toml declares exactly the distributions that the source imports."""

import ast
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.tools import REPOSITORY

OUR_PACKAGES = ("dra", "npu_observe")


def imported_names():
    """Each dotted name that is imported from another project, also inside functions."""
    names = set()
    for path in (path for package in OUR_PACKAGES for path in (REPOSITORY / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {name for name in names if name.partition(".")[0] not in {*sys.stdlib_module_names, *OUR_PACKAGES}}


def distributions_by_module():
    """By file, since several distributions share the namespaces `opentelemetry` and `google`."""
    return {
        str(file).partition(".")[0].removesuffix("/__init__").replace("/", "."): name
        for distribution in metadata.distributions()
        for name in [canonicalize_name(distribution.name)]
        for file in distribution.files or ()
        if file.suffix in (".py", ".so")
    }


def test_every_import_is_declared_and_every_dependency_is_imported():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    owners = distributions_by_module()

    def owner(name):
        while name not in owners and "." in name:
            name = name.rpartition(".")[0]
        return owners.get(name, canonicalize_name(name))  # one that is not installed goes by its own name

    # This distribution has no code of its own. It keeps the two exporters at one version.
    assert set(map(owner, imported_names())) == declared - {"opentelemetry-exporter-otlp"}
