import os
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import cluster as clusters
from tests.support import image, otlp, real_node, tools
from tests.support.release import Release, remove_vendor_driver


def must_run():
    return os.environ.get("CI") == "true" and platform.machine() == "x86_64"


@pytest.fixture(scope="session")
def session_cluster():
    if obstacle := real_node.obstacle():
        pytest.skip(obstacle)
    with clusters.running() as running:
        yield running


@pytest.fixture
def bare_cluster(session_cluster):
    """The session's cluster with nothing in it; cleaned after the test."""
    yield session_cluster
    for process in session_cluster.processes:  # pytest shows this only if the test failed
        print(f"--- {' '.join(map(str, process.arguments))}\n{process.log[-6000:]}")
    try:
        session_cluster.clean()
    except BaseException:  # one stuck pod must not fail every later test
        session_cluster.stop_processes()
        session_cluster.nodes = {clusters.NODE: session_cluster}
        session_cluster.up()
        raise


@pytest.fixture
def cluster(bare_cluster):
    """The same with the five DeviceClasses."""
    bare_cluster.apply(tools.REPOSITORY / "examples/device-classes.yaml")
    return bare_cluster


@pytest.fixture
def receiver(bare_cluster):
    """An OTLP receiver on the node. `serve(env=receiver.environment)` exports to it without delay."""
    with bare_cluster.network():
        listening = otlp.Receiver()
    listening.environment = {
        "NPU_OBSERVE_OTLP_ENDPOINT": listening.grpc_endpoint,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    with listening:
        yield listening


@pytest.fixture(scope="session", autouse=True)
def image_archive(request, tmp_path_factory):
    """A future of our image. It is built while earlier tests wait for their pods, if any test wants it."""
    if real_node.obstacle() or not any(map(needs_image, request.session.items)):
        yield None
        return
    base = tmp_path_factory.getbasetemp()
    directory = (
        base.parent if hasattr(request.config, "workerinput") else base
    ) / "image"  # one for all workers
    with ThreadPoolExecutor(1) as builder:
        yield builder.submit(image.build, directory)


@pytest.fixture
def release(bare_cluster, image_archive):
    release = Release(bare_cluster, image_archive.result())
    release.load_image()
    yield release
    print(release.log())
    bare_cluster.remove_joined_nodes()
    for kind in ("Job", "StatefulSet"):
        for found in bare_cluster.list(kind, "default"):
            bare_cluster.delete(kind, found["metadata"]["name"])
    real_node.until(lambda: not bare_cluster.delete_pods("default"), "the daemon to release the pods' claims")
    release.helm("helm", "uninstall", "npu-observe", "--ignore-not-found")
    remove_vendor_driver(bare_cluster)


def needs_image(item):
    return "release" in getattr(item, "fixturenames", ()) and item.path.parent.name == "e2e"


def pytest_collection_modifyitems(items):
    items.sort(key=needs_image)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and must_run():
        report.outcome = "failed"
        report.longrepr = f"CI may not skip an end-to-end test: {report.longrepr}"
    return report
