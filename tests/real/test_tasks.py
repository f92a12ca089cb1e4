"""Each task page of the manual, typed on real nodes, prints what the page shows."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from kubedial.api.profile import PROFILES
from kubedial.fleet.views.profile_state import ProfileState
from sandbox import Sandbox, product
from sandbox.releases import LATEST
from sandbox.waiting import wait_for
from tests.controller.harness import Installation
from tests.docs import manual

pytestmark = [pytest.mark.real, pytest.mark.extended]

NAMES = ("n1", "n2")
TASKS = manual.ROOT / "docs/tasks"
MOVING = ("Pending", "Canary", "Progressing", "RollingBack", "Removing")
READ_ONLY = ("kubedial status", "kubedial doctor", "kubectl get")


class Reader:
    """Types a page's commands, and collects the output that differs from the page."""

    def __init__(self, fleet: Installation, directory: Path) -> None:
        self.fleet, self.cluster = fleet, fleet.cluster
        self.differences: list[str] = []
        # Profiles are planned as the page has them, and applied from a copy without the soak.
        self._copy = directory
        shutil.copytree(manual.ROOT / "examples", directory / "examples")
        for path in directory.glob("examples/tasks/**/*.yaml"):
            profile = yaml.safe_load(path.read_text())
            profile["spec"].setdefault("rollout", {})["soak"] = "0s"
            path.write_text(yaml.safe_dump(profile))

    def follow(self, blocks: list[manual.Block]) -> None:
        assert blocks
        for step in (step for block in blocks for step in manual.steps(block)):
            if step.command.startswith(READ_ONLY):
                self._await_output(step)
            elif not self._is_as_shown(step, printed := self._run(step)):
                self.differences.append(f"$ {step.command}\n{printed}")
            wait_for(self._is_at_rest, f"the rollouts after `{step.command}`")

    def _await_output(self, step: manual.Step) -> None:
        try:
            wait_for(lambda: self._is_as_shown(step, self._run(step)), step.command)
        except Exception as error:
            error.add_note(self._run(step))
            raise

    def _run(self, step: manual.Step) -> str:
        directory = self._copy if " apply " in step.command else manual.ROOT
        done = self.cluster.run("env", "-C", directory, "sh", "-c", step.command, check=False)
        assert done.returncode == 0 or step.output, f"{step.command}\n{done.stderr}"
        return done.stdout

    def _is_as_shown(self, step: manual.Step, printed: str) -> bool:
        return step.output is None or step.shows(printed)

    def _is_at_rest(self) -> bool:
        profiles = self.fleet.client.list(PROFILES).items
        return all(ProfileState(p.metadata.name, p).reason not in MOVING for p in profiles)

    def values(self, field: str) -> list[object]:
        return [self.cluster.configz(name).get(field) for name in NAMES]


@contextmanager
def reading(name: str, directory: Path, release: str = LATEST, flags: str = "") -> Iterator[Reader]:
    with Sandbox(f"task-{name}") as cluster:
        nodes = [cluster.add_node(each, release) for each in NAMES]
        for node in nodes if flags else ():
            node.write("/etc/default/kubelet", f'KUBELET_EXTRA_ARGS="{flags}"\n')
            node.run("systemctl", "restart", "kubelet")
        fleet = Installation(cluster)
        for node in nodes:
            product.install_agent(cluster, node)
        cluster.run_pods(1)
        fleet.await_agents(*NAMES)
        reader = Reader(fleet, directory)
        yield reader
        assert not reader.differences, "\n".join(reader.differences)


def sessions(page: str) -> list[manual.Block]:
    return manual.blocks("console", pages=[TASKS / page])


@pytest.mark.parametrize(
    ("page", "field", "before", "after"),
    [
        ("harden-kubelets.md", "seccompDefault", False, [True, True]),
        ("raise-max-pods.md", "maxPods", 110, [200, 200]),
        ("static-cpu-manager.md", "cpuManagerPolicy", "none", ["static", "none"]),
    ],
)
def test_a_setting_is_changed_and_taken_back(
    page: str, field: str, before: object, after: list[object], tmp_path: Path
) -> None:
    *forward, back = sessions(page)
    with reading("setting", tmp_path) as reader:
        reader.follow(forward)
        assert reader.values(field) == after
        reader.follow([back])
        assert reader.values(field) == [before, before]


def test_a_flag_is_replaced_and_comes_back(tmp_path: Path) -> None:
    *forward, back = sessions("replace-a-flag.md")
    with reading("flag", tmp_path, flags="--max-pods=58 --registry-qps=10") as reader:
        reader.follow(forward)
        assert (reader.values("maxPods"), reader.values("registryPullQPS")) == ([90, 90], [10, 10])
        reader.follow([back])
        assert reader.values("maxPods") == [58, 58]


def test_profiles_are_applied_as_a_gitops_tool_would(tmp_path: Path) -> None:
    *forward, back = sessions("gitops.md")
    with reading("gitops", tmp_path) as reader:
        reader.cluster.kubectl("label", "node", "n2", "pool=builders")
        reader.follow(forward)
        assert reader.values("containerLogMaxSize") == ["50Mi", "200Mi"]
        reader.follow([back])
        assert reader.values("containerLogMaxSize") == ["50Mi", "50Mi"]


def test_a_profile_for_the_new_release_waits_for_the_upgrade(tmp_path: Path) -> None:
    _, prepare, check, back = sessions("upgrade-kubernetes.md")
    with reading("upgrade", tmp_path, "1.33") as reader:
        reader.follow([prepare])
        assert reader.values("imageMaximumGCAge") == ["0s", "0s"]
        for node in reader.cluster.nodes:
            node.swap_kubelet("1.34")
        reader.follow([check])
        assert reader.values("imageMaximumGCAge") == ["168h0m0s", "168h0m0s"]
        reader.follow([back])
        assert reader.values("imageMaximumGCAge") == ["0s", "0s"]


def test_the_drill_gets_stuck_and_ends_with_a_thaw(tmp_path: Path) -> None:
    page = TASKS / "stuck-rollout.md"
    start, clean_up = manual.section(page, "Practise", "sh")
    with reading("drill", tmp_path) as reader:
        reader.follow([start, *sessions(page.name)])
        reader.fleet.kubedial("rollout", "thaw", "n1")
        reader.fleet.await_state("drill", "Promoted")
        assert reader.values("containerLogMaxFiles") == [6, 5]
        reader.follow([clean_up])
        assert reader.values("containerLogMaxFiles") == [5, 5]
