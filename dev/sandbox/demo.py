"""`make demo`: a good change, a mistake, a crash, and a failure that only a new pod shows."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from kubedial.cli.output.terminal import colourize
from kubedial.errors import KubedialError
from sandbox import product
from sandbox.cluster import Sandbox
from sandbox.dns import DNS_ADDRESS, start_dns
from sandbox.errors import SandboxError
from sandbox.host import why_unavailable

_CHECKOUT = Path(__file__).parents[2]
_PROFILE = "examples/dense.yaml"
_NODES = ("n1", "n2", "n3")
_WRONG_DNS = "10.96.0.100"

_ON_FILES = (
    ("validate", "examples/mistakes.yaml"),
    ("explain", "maxPods", *("--config", "examples/node/config.yaml"), "--config-dir",
     "examples/node/conf.d", "--", "--max-pods=64"),
    ("diff", "examples/node/config.yaml", "examples/mistakes.yaml"),
)  # fmt: skip


def _say(text: str) -> None:
    click.echo(f"\n{colourize(f'==> {text}', bold=True)}")


def _show(*argv: str, cwd: Path = _CHECKOUT, env: dict[str, str] | None = None) -> int:
    """Run a command in front of the audience. Return its exit status."""
    click.echo(colourize(f"$ {shlex.join((Path(argv[0]).name, *argv[1:]))}", fg="cyan"))
    return subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, check=False).returncode


def _expect(holds: bool, claim: str) -> None:
    """Print the claim if it is true, and otherwise end the demo."""
    if not holds:
        raise SandboxError(f"the demo expected this, and it is not so: {claim}")
    click.echo(f"{colourize('ok', fg='green')}  {claim}")


def _expect_max_pods(cluster: Sandbox, wanted: int) -> None:
    for name in _NODES:
        _expect(cluster.configz(name)["maxPods"] == wanted, f"/configz of {name}: maxPods {wanted}")


def _apply_edited(cluster: Sandbox, setting: str) -> tuple[int, list[str]]:
    """Return the exit status, and the nodes whose kubelet it restarted."""
    runs = {node.name: product.read_kubelet_run(node) for node in cluster.nodes}
    with tempfile.TemporaryDirectory() as directory:
        text = (_CHECKOUT / _PROFILE).read_text().replace("maxPods: 150", setting)
        Path(directory, "dense.yaml").write_text(text)
        argv = ("kubedial", "apply", "--yes", "-f", "dense.yaml")
        status = _show(*argv, cwd=Path(directory), env=cluster.env)
    return status, [n.name for n in cluster.nodes if product.read_kubelet_run(n) != runs[n.name]]


def _on_a_cluster() -> None:
    _say("Building a real cluster of three nodes, with DNS, and two pods on each node")
    with Sandbox("demo") as cluster:
        cluster.add_nodes(*_NODES)
        cluster.run_pods()
        start_dns(cluster)
        containers = product.list_containers(cluster)
        _say("Installing the CRDs, the controller, and an agent on each node")
        product.install(cluster)
        _expect_max_pods(cluster, 110)

        _say("A good change: one node tries it, then the others follow")
        status = _show("kubedial", "apply", "--yes", "-f", _PROFILE, env=cluster.env)
        _expect(status == 0, "the rollout succeeded")
        _expect_max_pods(cluster, 150)

        _say("A mistake that would stop any kubelet: a misspelt eviction signal")
        status, restarted = _apply_edited(cluster, "evictionHard: {memory.availble: 200Mi}")
        _expect((status, restarted) == (1, []), "it was refused before it reached a node")

        _say("A failure that no check could foresee: these machines will not start with 200 pods")
        for node in cluster.nodes:
            product.add_start_hook(
                node, "maxPods: 200", "echo 'site policy: too many pods'; exit 1"
            )
        status, restarted = _apply_edited(cluster, "maxPods: 200")
        _show("kubectl", "get", "nodekubeletconfigs", "-n", "kubedial-system", env=cluster.env)
        _expect(
            (status, len(restarted)) == (1, 1),
            f"only {' and '.join(restarted)} tried it, and recovered by itself",
        )
        _expect_max_pods(cluster, 150)

        _say(
            "A wrong DNS address: the kubelet and its pods stay healthy, and only a new pod suffers"
        )
        status, restarted = _apply_edited(cluster, f"maxPods: 150\n    clusterDNS: [{_WRONG_DNS}]")
        _expect(
            (status, len(restarted)) == (1, 1),
            f"the probe pod caught it on {' and '.join(restarted)}, and no other node tried it",
        )
        _expect(
            all(cluster.configz(name)["clusterDNS"] == [DNS_ADDRESS] for name in _NODES),
            f"/configz of every node: clusterDNS {DNS_ADDRESS}",
        )
        _expect(
            product.list_containers(cluster) == containers,
            f"none of the {len(containers)} pods was restarted, from start to end",
        )
        _say("Cleaning up")


def _on_files(reason: str) -> None:
    _say(f"No cluster can run here: {reason}")
    click.echo("These commands work on files, anywhere.")
    for arguments in _ON_FILES:
        click.echo()
        _show(str(Path(sys.executable).with_name("kubedial")), *arguments)


def main() -> None:
    began = time.monotonic()
    if reason := why_unavailable():
        _on_files(reason)
        return
    _on_a_cluster()
    click.echo(f"Done in {time.monotonic() - began:.0f} s. For a cluster to keep: make sandbox")


if __name__ == "__main__":
    try:
        main()
    except (KubedialError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
