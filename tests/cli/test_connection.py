"""--node, against a fake API server whose pod proxy drops Authorization as the real one does."""

import base64
import json
import socket

import aiohttp
import pytest
from aiohttp import web

from dra.model.groups import GROUP_LABEL, name_for
from npu_observe.api.pod_proxy import DaemonPod
from npu_observe.cli import connection
from npu_observe.cli.main import main
from npu_observe.demo.fake_apiserver import FakeApiServer, refusal
from tests.support import certificates, chart, groups, traced


class ProxyingServer(FakeApiServer):
    def __init__(self):
        super().__init__([self._proxy])
        self.refusals = {}  # the status for a path that ends like this

    @web.middleware
    async def _proxy(self, request, handler):
        pod, is_proxied, path = request.path_qs.partition("/proxy")
        for ending, status in self.refusals.items():
            if (f"{pod}/proxy" if is_proxied else request.path).endswith(ending):
                return refusal(status, "refused")
        if not is_proxied:
            return await handler(request)
        scheme, _, port = pod.rpartition("/")[2].split(":")
        headers = {name: value for name, value in request.headers.items() if name != "Authorization"}
        url = f"{scheme}://127.0.0.1:{port}{path}"
        async with aiohttp.ClientSession() as session, session.get(url, headers=headers, ssl=False) as answer:
            return web.Response(status=answer.status, body=await answer.read())


@pytest.fixture(scope="module")
def pod_template():
    values = {"http": {"tlsSecret": "tls", "tokenSecret": "the-token"}}
    [daemon_set] = chart.of_kind(chart.render(values), "DaemonSet").values()
    return json.dumps(daemon_set["spec"]["template"])


@pytest.fixture
def api(node, tmp_path, monkeypatch, pod_template):
    """A cluster in which the chart's pod, with TLS and a token, is the served node."""
    (tmp_path / "token").write_text("sesame\n")
    cert, key = certificates.self_signed(tmp_path, "daemon")
    node.serve(tls_cert=cert, tls_key=key, token_file=tmp_path / "token")
    server = ProxyingServer()
    node.run(server.start(tmp_path / "kubeconfig"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def put_daemon(namespace="system", state="running", **spec):
        pod = json.loads(pod_template.replace('":9482"', f'":{node.server.port}"'))
        pod["metadata"] |= {"name": "daemon", "namespace": namespace}
        pod["spec"] |= {"nodeName": "node-1", **spec}
        details = {"reason": "CrashLoopBackOff"} if state == "waiting" else {}
        pod["status"] = {"containerStatuses": [{"name": "npu-observe", "state": {state: details}}]}
        server.put("pods", pod)

    server.put_daemon = put_daemon
    put_daemon()
    data = {"token": base64.b64encode(b"sesame\r\n").decode()}
    server.put("secrets", {"metadata": {"name": "the-token", "namespace": "system"}, "data": data})
    with socket.socket() as silent:  # bound but not listening, so that no local daemon answers
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setattr(connection, "DEFAULT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        yield server
    node.run(server.stop())


@pytest.fixture
def command(api, capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == (1 if status else 0)
        return err if status else out

    return command


def tenant(name="train", namespace="team-a", node="node-1"):
    return {"metadata": {"name": name, "namespace": namespace}, "spec": {"nodeName": node, "containers": []}}


def test_each_command_reaches_a_daemon_with_tls_and_a_token(command, node):
    node.add_history()
    assert "team-a/train" in command("top", "--node", "node-1")
    assert "npu.prepare" in command("trace", "done", "--node", "Node-1")
    assert "PodEvicted" in command("history", "npu-0", "--node", "node-1")
    assert "node-1 has npu-0, npu-1" in command("history", "npu-7", "--node", "node-1", status=1)


def test_top_shows_a_groups_straggler_first_and_names_a_node_that_does_not_answer(command, api, node):
    chips = [
        traced.chip(node.clock, f"npu-{n}", mean_use=0.9, highest_clock_hertz=megahertz * 1e6)
        for n, megahertz in enumerate((1800, 1800, 1200))
    ]
    node.state = traced.node(node.clock, [], devices=tuple(chips))
    members = [groups.member(rank, chips=(rank,), node="node-1") for rank in range(3)]
    group = groups.group("train", *members, groups.member(3), namespace="team-a")
    group["status"]["phase"] = "Running"
    api.put("npugroups", group)
    lines = [line.split() for line in command("top", "--group=train", "-n", "team-a").splitlines()]
    assert lines[2][:5] + lines[2][-3:] == [
        "2",
        "node-1",
        "npu-2",
        "90%",
        "1200MHz",
        "straggler:",
        "clock",
        "peer-2",
    ]
    assert [(line[0], line[-2]) for line in lines[3:6]] == [("3", "unknown"), ("0", "ok"), ("1", "ok")]
    assert lines[6][:4] == ["other-3:", "no", "npu-observe", "daemon"]
    document = json.loads(command("top", "--group=train", "-n", "team-a", "--json"))
    assert [chip["stands_apart"] for chip in document["chips"]] == [[], [], ["clock"], []]
    api.put("npugroups", groups.group(name_for({GROUP_LABEL: "Qwen2.5"}), *members))
    assert "peer-2" in command("top", "--group=Qwen2.5")
    assert "found no group train in namespace default" in command("top", "--group=train", status=1)
    assert "leave out --node" in command("top", "--group=train", "--node=node-1", status=2)


def test_a_user_who_may_not_read_the_secret_gives_the_token(command, api, tmp_path):
    api.refusals["/secrets/the-token"] = 403
    assert "may not read Secret system/the-token; give --token-file" in command(
        "top", "--node=node-1", status=1
    )
    assert "npu-0" in command("top", "--node=node-1", "--token-file", tmp_path / "token")
    (tmp_path / "wrong").write_text("barley")
    assert "refuses the token" in command(
        "top", "--node=node-1", "--token-file", tmp_path / "wrong", status=1
    )


def test_each_obstacle_is_named(command, api):
    assert "runs on a node named node-2" in command("top", "--node=node-2", status=1)
    assert "not allowed with" in command("top", "--node=node-1", "--url=http://127.0.0.1:1", status=2)
    for status, expected in (
        (403, "the right to get pods/proxy in namespace system"),
        (503, "NetworkPolicy"),
    ):
        api.refusals = {"/proxy": status}
        assert expected in command("top", "--node=node-1", status=1)
    api.refusals = {"/v1/pods": 403}
    assert "give --daemon-namespace" in command("top", "--node=node-1", status=1)
    assert "npu-0" in command("top", "--node=node-1", "--daemon-namespace=system")
    api.refusals = {}
    api.put_daemon(state="waiting")
    assert "CrashLoopBackOff; see `kubectl logs --namespace system daemon`" in command(
        "top", "--node=node-1", status=1
    )


def test_a_daemon_that_admits_only_client_certificates_says_what_to_do(command, api, node, tmp_path):
    cert, key = tmp_path / "daemon.crt", tmp_path / "daemon.key"
    node.serve(node.server.port, tls_cert=cert, tls_key=key, tls_client_ca=cert)
    assert "admits only client certificates" in command("top", "--node=node-1", status=1)


def test_a_tenants_pod_with_our_labels_is_not_taken_for_the_daemon(command, api):
    api.put_daemon("a-tenant", hostPID=False)
    assert "npu-0" in command("top", "--node=node-1")
    api.put_daemon("second-release")
    assert "daemons in second-release and system; give --daemon-namespace" in command(
        "top", "--node=node-1", status=2
    )


def test_trace_finds_the_node_of_a_pod_also_once_it_is_gone(command, api):
    api.put("pods", tenant())
    for name in (["train"], ["pod/train"], ["team-a/train"], ["pod", "train", "-n", "team-a"]):
        assert command("trace", *name).startswith("team-a/train  held")
    about = {"involvedObject": {"kind": "Pod", "name": "done"}, "source": {"host": "node-1"}}
    api.put("events", {"metadata": {"namespace": "team-a"}, **about})
    assert command("trace", "done").startswith("team-a/done  released")

    api.put("pods", tenant(namespace="team-b", node=""))
    assert "in team-a and team-b; give -n" in command("trace", "train", status=2)
    assert "has no node yet" in command("trace", "train", "-n", "team-b", status=1)
    assert "found no pod absent" in command("trace", "absent", status=1)


def test_trace_asks_a_local_daemon_first(command, api, node, monkeypatch):
    node.serve()
    monkeypatch.setattr(connection, "DEFAULT_URL", node.url)
    assert command("trace", "train").startswith("team-a/train  held")
    assert command("trace", "done").startswith("team-a/done  released")  # the cluster has forgotten it
    api.put("pods", tenant("done"))
    api.refusals = {"/proxy": 403}
    assert command("trace", "done").startswith("team-a/done  released")


def test_trace_on_a_node_follows_a_pod_that_runs_elsewhere(command, api, node, monkeypatch):
    node.serve()
    monkeypatch.setattr(connection, "DEFAULT_URL", node.url)
    for name in ("new", "done"):  # an earlier pod named "done" ran here
        api.put("pods", tenant(name, node="node-2"))
        assert "on a node named node-2" in command("trace", name, status=1)
    api.refusals = {"/pods": 403}
    assert command("trace", "done").startswith("team-a/done  released")


def test_the_last_of_a_daemons_repeated_flags_counts():
    pod = {"metadata": {"name": "daemon", "namespace": "system"}}
    for container in (
        {"args": ["serve", "--listen=:9482", "--listen", ":9000"]},
        {"command": ["npu-observe", "serve", "--listen=:9000"]},
    ):
        assert DaemonPod("node-1", pod, container).proxy_path.endswith("9000/proxy")
