"""kubedial itself in a sandbox: set up as an operator would, for the demo, tests and benchmarks."""

import json
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bundling import bundle, image
from kubedial.api.core import NODES
from kubedial.api.meta import API_VERSION, NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigStatus
from kubedial.api.rbac import CONTROLLER
from kubedial.engine.dropin import DEFAULT_FOLDER, DROP_IN_NAME
from kubedial.engine.policy import POLICY_FILE
from kubedial.kube.client import Client
from sandbox.archives import File
from sandbox.cluster import Sandbox
from sandbox.interrupts import uninterrupted
from sandbox.node import Node
from sandbox.processes import Daemon
from sandbox.waiting import wait_for

DROP_IN = f"{DEFAULT_FOLDER}/{DROP_IN_NAME}"

PYTHON = sys.executable
"""Nodes have it at the same path."""

_HOOK = "/etc/kubelet-hook.sh"


def install(cluster: Sandbox) -> Daemon:
    """The CRDs, a controller, and an agent on every node. Returns the controller."""
    install_crds(cluster)
    controller = start_controller(cluster)
    with uninterrupted(), ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: install_agent(cluster, node), cluster.nodes))
    return controller


def install_crds(cluster: Sandbox) -> None:
    manifests = cluster.run("kubedial", "manifests", "--no-controller").stdout
    cluster.kubectl("apply", "--filename=-", input=manifests)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


def start_controller(cluster: Sandbox) -> Daemon:
    """With no more rights than the manifests give it."""
    kubeconfig_of(cluster, NAMESPACE, CONTROLLER)
    return restart_controller(cluster)


def restart_controller(cluster: Sandbox) -> Daemon:
    """After the last one has ended. Needs no API server."""
    kubeconfig = cluster.folder / f"{CONTROLLER}.conf"
    return cluster.spawn("kubedial", "kubedial", "controller", f"--kubeconfig={kubeconfig}")


def load_image(cluster: Sandbox, nodes: Iterable[Node] | None = None, variant: str = "") -> str:
    """Build the image from this checkout, and import it on these nodes, or all. Returns its name.

    Each `variant` has a bundle ID of its own, as another release would. The ID is also the tag.
    """
    built = bundle.build()
    if variant:
        built = built.with_files({"VARIANT": File(variant.encode())})
    name = f"localhost/kubedial:{built.id}"
    archive = image.archive(built, name)
    for node in cluster.nodes if nodes is None else nodes:
        copy = node.disk.root / "opt/kubedial.tar"
        copy.write_bytes(archive)
        node.run("ctr", "--namespace=k8s.io", "images", "import", "/opt/kubedial.tar")
        copy.unlink()
    return name


def kubeconfig_of(cluster: Sandbox, namespace: str, account: str) -> Path:
    """A file with the credentials of this ServiceAccount."""
    config = json.loads(cluster.kubectl("config", "view", "--raw", "--output=json"))
    token = cluster.kubectl(
        "create", "token", account, f"--namespace={namespace}", "--duration=8760h"
    )
    config["users"][0]["user"] = {"token": token.strip()}
    kubeconfig = cluster.folder / f"{account}.conf"
    kubeconfig.touch(mode=0o600)
    kubeconfig.write_text(json.dumps(config))
    return kubeconfig


def install_agent(cluster: Sandbox, node: Node, *options: str) -> None:
    """Returns once the agent has reported."""
    node.run("kubedial", "agent", "install", *options)
    client = connect(cluster)
    wait_for(
        lambda: node_status(client, node.name).state not in ("", "Uninstalled"),
        f"the agent of {node.name} to report",
    )
    wait_for(lambda: client.get(NODES, node.name).ready, f"node {node.name} to be Ready again")


def connect(cluster: Sandbox) -> Client:
    return Client.connect(str(cluster.kubeconfig))


def node_status(client: Client, name: str) -> NodeConfigStatus:
    config = client.find(NODE_CONFIGS, name)
    return config.status if config else NodeConfigStatus()


def profile(name: str, config: dict[str, Any] | None, soak: str = "0s", **spec: Any) -> str:
    """A KubeletProfile for every node, as JSON."""
    spec = {"nodeSelector": {}, "config": config, "rollout": {"soak": soak}} | spec
    spec = {key: value for key, value in spec.items() if value is not None}
    header = {"apiVersion": API_VERSION, "kind": "KubeletProfile"}
    return json.dumps(header | {"metadata": {"name": name}, "spec": spec})


def allow(node: Node, *fields: str) -> None:
    """Give the node a policy that lets profiles change these guarded fields, and no others."""
    node.write(f"{POLICY_FILE}.new", json.dumps({"allow": fields}))
    node.run("mv", f"{POLICY_FILE}.new", POLICY_FILE)


def before_start(node: Node, setting: str, script: str) -> None:
    """Have the kubelet's unit run `script` first whenever our drop-in has the line `setting`.

    A script that fails makes a fault that no check of the configuration could foresee.
    """
    node.write(f"{_HOOK}.setting", f"{setting}\n")
    node.write(_HOOK, f"grep -qsxFf {_HOOK}.setting {DROP_IN} || exit 0\n{script}\n")
    unit = f"[Service]\nExecStartPre=/bin/sh {_HOOK}\n"
    node.write("/etc/systemd/system/kubelet.service.d/20-hook.conf", unit)
    node.run("systemctl", "daemon-reload")


def kubelet_run(node: Node) -> str:
    """Changes with each start of the node's kubelet."""
    return node.run("systemctl", "show", "--value", "--property=InvocationID", "kubelet").stdout


def containers(cluster: Sandbox) -> dict[str, list[str]]:
    """Each pod's phase and container ids. Equal before and after, if no pod was disturbed."""
    pods = json.loads(cluster.kubectl("get", "pods", "--output=json"))["items"]
    return {
        pod["metadata"]["name"]: [
            pod["status"]["phase"],
            *(each.get("containerID", "") for each in pod["status"].get("containerStatuses", ())),
        ]
        for pod in pods
    }


def traces(node: Node) -> list[str]:
    """The paths at which kubedial could have left something on a node."""
    folders = ("/etc", "/opt", "/run", "/usr/local/bin", "/var/lib")
    found = node.run("find", *folders, "-maxdepth", "5", check=False).stdout.split("\n")
    ours = ("kubedial", "/etc/kubernetes/", "/etc/systemd/system/kubelet.service.d/zz")
    return sorted(path for path in found if any(part in path for part in ours))


def agent_pid(node: Node) -> int:
    """As the node sees it. Zero while no agent runs."""
    shown = node.run("systemctl", "show", "--value", "--property=MainPID", "kubedial-agent")
    return int(shown.stdout)


def resident_mib(node: Node, pid: int) -> float:
    return int(node.read(f"/proc/{pid}/status").partition("VmRSS:")[2].split()[0]) / 1024
