import pytest

from dra.hardware.host import cgroups
from dra.model.readings import Process

UID = "0f3c9a52-7b1e-4d68-a2c4-5e8b9d01f7a3"
UNIT = UID.replace("-", "_")
ID, OTHER = "c0" * 32, "d1" * 32
SLICE = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UNIT}.slice"


@pytest.mark.parametrize(
    "text",
    [
        f"0::/kubepods/burstable/pod{UID}/{ID}",
        f"0::/kubepods/pod{UID}/crio-{ID}",
        f"0::/{SLICE}/cri-containerd-{ID}.scope",
        f"0::/{SLICE}/crio-{ID}.scope/container",
        f"0::/{SLICE}/docker-{ID}.scope",
        f"0::/kubepods.slice/kubepods-pod{UNIT}.slice/cri-containerd-{ID}.scope",
        f"0::/system.slice/containerd.service/kubepods-besteffort-pod{UNIT}.slice:cri-containerd:{ID}",
        f"12:rdma:/\n4:cpu,cpuacct:/kubepods/besteffort/pod{UID}/{ID}\n0::/system.slice/containerd.service",
        f"0::/../../pod{UID}/{ID}",
        f"0::/../../../kubepods-burstable.slice/kubepods-burstable-pod{UNIT}.slice/crio-{ID}.scope",
        f"0::/docker/{OTHER}/kubepods/pod{UID}/{ID}",
        f"0::/kubepods/pod{UID}/{ID}/docker/{OTHER}",
        f"0::/kubepods/pod{UID}/{ID}/kubepods/pod{UID[::-1]}/{OTHER}",
        f"1:name=systemd:/docker/{OTHER}\n2:memory:/kubepods/pod{UID}/{ID}",
    ],
)
def test_pod_and_container_are_found_in_every_layout(text):
    assert cgroups.parse_owner(text + "\n") == (UID, ID)


@pytest.mark.parametrize(
    ("text", "owner"),
    [
        (f"0::/kubepods/pod{'ab' * 16}/{ID}", ("ab" * 16, ID)),
        (f"0::/system.slice/docker-{ID}.scope", (None, ID)),
        (f"0::/../{ID}", (None, ID)),
        (f"0::/{SLICE}/crio-conmon-{ID}.scope", (UID, None)),
        ("0::/user.slice/user-1000.slice/session-3.scope", (None, None)),
        ("", (None, None)),
    ],
)
def test_what_a_cgroup_does_not_say_is_absent(text, owner):
    assert cgroups.parse_owner(text) == owner


def test_the_host_root_s_proc_is_used_only_when_mounted(tmp_path):
    (tmp_path / "proc").mkdir()
    assert str(cgroups.proc_directory(tmp_path)) == "/proc"
    (tmp_path / "proc/7").mkdir()
    (tmp_path / "proc/7/cgroup").write_text(f"0::/kubepods/pod{UID}/{ID}\n")
    proc = cgroups.proc_directory(tmp_path)
    assert cgroups.attribute(Process(7, 1), proc) == Process(7, 1, UID, ID)
    assert cgroups.attribute(Process(8, 1), proc) == Process(8, 1)
