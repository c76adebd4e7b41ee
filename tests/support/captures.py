"""Output of real npu-smi and hccn_tool, published by others. It lies beside the checkout, if anywhere."""

import pytest

from tests.support.tools import REPOSITORY

DIRECTORY = REPOSITORY.parent / "shared" / "captures"


def path(name):
    file = DIRECTORY / f"{name}.txt"
    if not file.is_file():
        pytest.skip(f"the capture {name} is not distributed with the project")
    return file


def read(name):
    return path(name).read_text(encoding="utf-8")
