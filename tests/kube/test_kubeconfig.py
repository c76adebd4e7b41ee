import json
import subprocess

import pytest

from dra.kube import kubeconfig
from dra.util.errors import InputError
from tests.support import tools

FILES = {
    "empty": "",
    "first": "current-context: ''\nusers: [{name: u, user: {tokenFile: secret/token}}]\nclusters:",
    "sub/second": """
current-context: work
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:2', certificate-authority: ca.crt}}]
users: [{name: u, user: {token: loses}}]
""",
    "third": """
current-context: home
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:3', tls-server-name: not-mixed-in}}]
contexts:
- {name: work, context: {cluster: c, user: u, namespace: team-a}}
- {name: home, context: {cluster: c}}
""",
}


@pytest.fixture
def listed(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/ca.crt").touch()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("KUBECONFIG", ":".join(["", *(str(tmp_path / name) for name in ("absent", *FILES))]))


def test_the_first_file_to_set_something_wins_and_paths_are_relative_to_it(listed, tmp_path):
    context = kubeconfig.load(None)
    assert context.cluster == {
        "server": "https://127.0.0.1:2",
        "certificate-authority": f"{tmp_path}/sub/ca.crt",
    }
    assert (context.user, context.namespace) == ({"tokenFile": f"{tmp_path}/secret/token"}, "team-a")
    assert (kubeconfig.load(None, "home").user, kubeconfig.load(None, "home").namespace) == ({}, "default")
    assert kubeconfig.load(tmp_path / "third").cluster["server"] == "https://127.0.0.1:3"


def test_kubectl_merges_them_alike(listed):
    kubectl = tools.DIRECTORY / "conda/bin/kubectl"
    if not kubectl.exists():
        pytest.skip("kubectl is missing: run tests/e2e/real-node install")
    view = json.loads(subprocess.check_output([kubectl, "config", "view", "--minify", "-o", "json"]))
    context = kubeconfig.load(None)
    assert view["contexts"][0]["context"]["namespace"] == context.namespace
    assert view["clusters"][0]["cluster"]["server"] == context.cluster["server"]
    assert view["clusters"][0]["cluster"].keys() == context.cluster.keys()
    assert view["users"][0]["user"].keys() == context.user.keys()


def test_the_home_directory_comes_before_the_pods_account(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not in a cluster"):
        kubeconfig.load(None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "token").write_text("t")
    (tmp_path / "namespace").write_text("own\n")
    assert (kubeconfig.load(None).cluster["server"], kubeconfig.load(None).namespace) == (
        "https://[::1]:1",
        "own",
    )
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(FILES["third"].replace("\n", "\r\n"), encoding="utf-16")
    assert kubeconfig.load(None).cluster["server"] == "https://127.0.0.1:3"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("users: [{token: hunter2", "not valid YAML at line 1$"),
        ("[" * 2000, "not valid YAML"),
        ("just words", "lists of named contexts"),
        ("contexts: [{}]", "lists of named contexts"),
        ("", "no current context is set"),
        ("current-context: x", "it has no context x"),
        ("current-context: x\ncontexts: [{name: x}]", "names no cluster"),
    ],
    ids=lambda each: each[:20],
)
def test_an_unusable_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=f"config: not a usable kubeconfig: .*{cause}"):
        kubeconfig.load(tmp_path / "config")


def test_a_server_without_a_scheme_is_named_as_the_fault(tmp_path):
    (tmp_path / "config").write_text(
        "{current-context: a, contexts: [{name: a, context: {cluster: a}}],"
        " clusters: [{name: a, cluster: {server: '127.0.0.1:6443'}}]}"
    )
    with pytest.raises(InputError, match="must start with https://"):
        kubeconfig.load(tmp_path / "config")
