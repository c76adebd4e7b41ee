"""The install guide's own commands, pasted as they stand. Only the images and the pods' network differ."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import image, tools
from tests.support.cluster import EXAMPLES, NODE
from tests.support.manifests import BUSYBOX, adapt
from tests.support.release import NAMESPACE

HELM = f"""helm() {{
  [ "$1" = uninstall ] || set -- "$@" --set hostNetwork=true --set image.tag={image.TAG}
  command helm "$@"
}}"""


@pytest.mark.timeout(400)
def test_the_guide_leads_from_a_cluster_without_npus_to_pods_in_every_mode(bare_cluster, release):
    cluster, guide = bare_cluster, (tools.REPOSITORY / "docs/install.md").read_text()
    look, variables, build, *steps = re.findall(r"^```sh\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL)
    assert (variables.count("="), build.split()[0]) == (2, "docker")
    cluster.delete("Namespace", NAMESPACE)  # of an earlier test
    checkout = cluster.scratch("checkout")
    (checkout / "examples").mkdir(parents=True)
    (checkout / "helm").symlink_to(tools.REPOSITORY / "helm")
    for name in ("whole-card.yaml", "soft-share.yaml", "hard-vnpu.yaml"):
        objects = [adapt(each, BUSYBOX) for each in yaml.safe_load_all((EXAMPLES / name).read_text())]
        (checkout / "examples" / name).write_text(yaml.safe_dump_all(objects))

    setup = f"set -e; exec 2>&1; cd {checkout}; REGISTRY=localhost NODE={NODE}"
    path = f"{Path(sys.executable).parent}:{cluster.environment['PATH']}"
    script = "\n".join((setup, HELM, look, *steps))
    done = cluster.run("bash", "-c", script, env={"PATH": path}, check=False, timeout=350)
    print(done.stdout)
    assert done.returncode == 0
    assert re.search(rf"^{NODE} +True +910B4 +8 +8 ", done.stdout, re.MULTILINE)
    assert re.search(r"^/dev/davinci\d$", done.stdout, re.MULTILINE)
    for tenant in ("whole-card +full", "soft-share +elastic", "hard-vnpu +vir05_1c_8g"):
        assert re.search(f"default/{tenant}", done.stdout)
