"""kubectl's flags, and completion."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from dra.kube import kubeconfig
from npu_observe.cli.main import main
from tests.support import fake_api, fleet

CLUSTER_COMMANDS = ["explain pod a", "top --node a", "doctor --node a", "history --node a", "uncordon a"]


@pytest.fixture
async def api(tmp_path, monkeypatch):
    async with fake_api.serving(tmp_path) as api:
        monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("node-a", "node-b"):
            for resource, found in fleet.node_objects(name, 1, chips=2):
                api.put(resource, found)
        api.put("pods", {"metadata": {"namespace": "lab", "name": "train"}})
        api.put("jobs", {"metadata": {"namespace": "default", "name": "tune"}})
        api.put("npugroups", {"metadata": {"namespace": "default", "name": "pretrain"}})
        yield api


@pytest.fixture
def command(api, capsys):
    async def command(*words):
        status = await asyncio.to_thread(main, words)
        return status, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize("words", CLUSTER_COMMANDS)
async def test_each_command_takes_the_flags_before_or_after_its_name(api, command, words):
    flags = ["--as", "ann", "--as-group=sre", "--as-group", "dev", "--token", "sesame", "-n", "lab"]
    for line in ([*flags, *words.split()], [*words.split(), *flags]):
        api.requests.clear()
        await command(*line)
        headers = api.requests[0].headers
        assert (headers["Impersonate-User"], headers["Authorization"]) == ("ann", "Bearer sesame")
        assert headers.getall("Impersonate-Group") == ["sre", "dev"]


@pytest.mark.parametrize(
    "words", ["pod lab/a", "pod/a -n lab", "pod -n lab a", "-n lab pods lab/a", "po/lab/a"]
)
async def test_explain_takes_a_name_as_status_and_kubectl_print_it(command, words):
    assert "there is no pod a in the namespace lab" in (await command("explain", *words.split()))[1]


async def test_a_flag_may_stand_between_names(command):
    status, said = await command("cordon", "node-a", "--reason", "x", "npu-1", "--dry-run")
    assert (status, "npu-1" in said, "npu-0" in said) == (0, True, False), said


@pytest.mark.parametrize(("value", "is_on"), [("true", True), ("False", False)])
async def test_kubectls_switches_take_a_value(api, command, value, is_on):
    assert (await command(f"--insecure-skip-tls-verify={value}", "status", f"-A={value}", "-nlab"))[0] == 0
    assert any("/namespaces/lab/" in each.path for each in api.requests) != is_on


async def test_the_server_can_be_chosen_by_name_or_by_address(api, command, monkeypatch, tmp_path):
    config = json.loads(api.kubeconfig.read_text())
    api.kubeconfig.write_text(json.dumps(config | {"current-context": ""}))
    assert "there is no pod a" in (await command("explain", "pod", "a", "--cluster=demo"))[1]
    assert "it has no user bob" in (await command("explain", "pod", "a", "--context=demo", "--user=bob"))[1]
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    server = config["clusters"][0]["cluster"]["server"]
    assert "there is no pod a" in (await command("-s", server, "explain", "pod", "a"))[1]


def test_a_flag_wins_over_the_fields_that_would_beat_it(tmp_path):
    user = {"exec": {"command": "login"}, "client-key-data": "a2V5", "as": "x", "as-groups": ["admins"]}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://a", "insecure-skip-tls-verify": True}}],
        "users": [{"name": "c", "user": user}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    overrides = kubeconfig.Overrides(
        cluster={"certificate-authority": "/ca", "server": "https://b"},
        user={"token": "t", "client-key": "/key", "as": "ann"},
    )
    context = kubeconfig.load(tmp_path / "config", overrides=overrides)
    assert (context.cluster, context.user) == (overrides.cluster, overrides.user)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("doctor --node a --simulate 910B4:2", "--simulate does not go with --node"),
        ("doctor --context demo", "--context needs --node"),
        ("explain pod a --as-group sre", "need --as"),
        ("explain pod lab/a -n other", "leave out -n"),
        ("explain pod", "give the pod's name"),
        ("explain pod/a b/c", "give the pod's name"),
        ("explain service/a", "is not a kind"),
        ("status -A=maybe", "ignored explicit argument"),
        ("explain pod a -o yaml", "invalid choice"),
        ("explain pod a --request-timeout soon", "is not a duration"),
    ],
)
async def test_a_flag_that_would_do_nothing_is_refused(command, line, error):
    status, said = await command(*line.split())
    assert (status, error in said) == (2, True), said


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("d", "demo devices doctor drain :4"),
        ("--context demo unc", "uncordon :4"),
        ("--context ", "demo :4"),
        ("-A --context=d", "demo :4"),
        ("--as-g", "--as-group :4"),
        ("explain -nlab pod ", "train :4"),
        ("top --group ", "pretrain :4"),
        ("explain nonsense ", ":4"),
        ("drain --f", "--force :4"),
        ("cordon ", "node-a node-b :4"),
        ("cordon --reason x node-a npu-0 npu-1", "npu-1 :4"),
        ("history --node=node-b ", "npu-0 npu-1 :4"),
        ("history ", ":4"),
        ("top --node=node-b", "node-b :4"),
        ("top --context ", "demo :4"),
        ("top --context=absent --node ", ":4"),
        ("top --kubeconfig ", ":0"),
        ("explain ", "pod job deployment statefulset jobset leaderworkerset npugroup :4"),
        ("explain jobs ", "tune :4"),
        ("-n lab explain pod t", "train :4"),
        ("serve --log-format ", "text json :4"),
        ("nonsense ", ":4"),
    ],
)
async def test_completion(command, line, expected):
    status, said = await command("__complete", *line.split(" "))
    assert (status, [each.partition("\t")[0] for each in said.splitlines()]) == (0, expected.split())


def test_bash_completes_with_the_printed_script():
    script = """source <(npu-observe completion bash)
        for COMP_LINE in 'npu-observe unc' 'npu-observe explain ' 'npu-observe serve --log-format=j'; do
            COMP_POINT=${#COMP_LINE}; _npu_observe; echo "${COMPREPLY[*]}"
        done"""
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "uncordon",
        "pod job deployment statefulset jobset leaderworkerset npugroup",
        "json",
    ], done.stderr
