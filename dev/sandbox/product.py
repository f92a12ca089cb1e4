"""kubedial itself in a sandbox: set up as an operator would, for the demo, tests and benchmarks."""

import json
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bundling import bundle, image
from bundling.archives import File, Tree, tar
from kubedial.api.core import NODES
from kubedial.api.install.rbac import CONTROLLER
from kubedial.api.meta import API_VERSION, NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigStatus
from kubedial.api.profile import PROFILES
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY, DROP_IN_NAME
from kubedial.engine.change.policy import POLICY_FILE
from kubedial.kube.client import Client
from sandbox.cluster import Sandbox
from sandbox.interrupts import uninterrupted
from sandbox.node import Node
from sandbox.processes import Argument, Daemon
from sandbox.waiting import wait_for

DROP_IN = f"{DEFAULT_DIRECTORY}/{DROP_IN_NAME}"

PYTHON = sys.executable
"""Nodes have it at the same path, except those with their own kernel."""

BUNDLE_DIRECTORY = "/usr/lib/kubedial"
"""Where `copy_bundle` unpacks it."""

_HOOK = "/etc/kubelet-hook.sh"


def install(cluster: Sandbox) -> Daemon:
    """Install the CRDs, a controller, and an agent on every node. Return the controller."""
    install_crds(cluster)
    controller = start_controller(cluster)
    with uninterrupted(), ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: install_agent(cluster, node), cluster.nodes))
    return controller


def install_crds(cluster: Sandbox, command: Argument = "kubedial") -> None:
    manifests = cluster.run(command, "manifests", "--no-controller").stdout
    cluster.kubectl("apply", "--filename=-", input=manifests)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


def start_controller(
    cluster: Sandbox, command: Argument = "kubedial", options: Sequence[str] = ()
) -> Daemon:
    """Start a controller with no more rights than the manifests give it."""
    write_kubeconfig(cluster, NAMESPACE, CONTROLLER)
    return restart_controller(cluster, command, options)


def restart_controller(
    cluster: Sandbox, command: Argument = "kubedial", options: Sequence[str] = ()
) -> Daemon:
    """Start a controller after the last one has ended. This needs no API server."""
    kubeconfig = cluster.directory / f"{CONTROLLER}.conf"
    return cluster.spawn("kubedial", command, "controller", f"--kubeconfig={kubeconfig}", *options)


def load_image(cluster: Sandbox, nodes: Iterable[Node] | None = None, variant: str = "") -> str:
    """Build the image from this checkout, and import it on these nodes, or all. Return its name.

    Each `variant` has a bundle ID of its own, as another release would. The ID is also the tag.
    """
    built = bundle.build()
    if variant:
        built = built.with_files({"VARIANT": File(variant.encode())})
    name = f"localhost/kubedial:{built.id}"
    archive = image.archive([built], name)
    for node in cluster.nodes if nodes is None else nodes:
        node.run("ctr", "--namespace=k8s.io", "images", "import", "-", input=archive)
    return name


def copy_bundle(node: Node, files: Tree | None = None) -> None:
    """Make a bundle the node's `kubedial` command. By default it is built from this checkout."""
    unpack = 'rm -rf "$0" && mkdir -p "$0" && tar -xC "$0"'
    node.run("sh", "-c", unpack, BUNDLE_DIRECTORY, input=tar(files or bundle.build().files))
    node.run("ln", "-sf", f"{BUNDLE_DIRECTORY}/bin/kubedial", "/usr/bin/kubedial")
    node.sync()


def write_kubeconfig(cluster: Sandbox, namespace: str, account: str) -> Path:
    """Write a kubeconfig for this ServiceAccount, and return its path."""
    config = json.loads(cluster.kubectl("config", "view", "--raw", "--output=json"))
    token = cluster.kubectl(
        "create", "token", account, f"--namespace={namespace}", "--duration=8760h"
    )
    config["users"][0]["user"] = {"token": token.strip()}
    kubeconfig = cluster.directory / f"{account}.conf"
    kubeconfig.touch(mode=0o600)
    kubeconfig.write_text(json.dumps(config))
    return kubeconfig


def install_agent(cluster: Sandbox, node: Node, *options: str) -> None:
    """Install the agent, and wait until it has reported and the node is Ready."""
    if node.own_kernel and node.run("test", "-e", BUNDLE_DIRECTORY, check=False).returncode != 0:
        copy_bundle(node)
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
    """Return a KubeletProfile for every node, as JSON."""
    spec = {"nodeSelector": {}, "config": config, "rollout": {"soak": soak}} | spec
    spec = {key: value for key, value in spec.items() if value is not None}
    header = {"apiVersion": API_VERSION, "kind": "KubeletProfile"}
    return json.dumps(header | {"metadata": {"name": name}, "spec": spec})


def has_profile(cluster: Sandbox, name: str) -> bool:
    return connect(cluster).find(PROFILES, name) is not None


def delete_profiles(cluster: Sandbox) -> None:
    """Delete every profile, and wait until its values have left the nodes."""
    client = connect(cluster)
    for each in client.list(PROFILES).items:
        client.delete(PROFILES, each.metadata.name)
    wait_for(lambda: not client.list(PROFILES).items, "the profiles to be deleted")


def allow(node: Node, *fields: str) -> None:
    """Give the node a policy that lets profiles change these guarded fields, and no others."""
    node.write(f"{POLICY_FILE}.new", json.dumps({"allow": fields}))
    node.run("mv", f"{POLICY_FILE}.new", POLICY_FILE)
    node.sync()


def add_start_hook(node: Node, setting: str, script: str) -> None:
    """Have the kubelet's unit run `script` first whenever our drop-in has the line `setting`.

    A script that fails makes a fault that no check of the configuration could foresee.
    """
    node.write(f"{_HOOK}.setting", f"{setting}\n")
    node.write(_HOOK, f"grep -qsxFf {_HOOK}.setting {DROP_IN} || exit 0\n{script}\n")
    unit = f"[Service]\nExecStartPre=/bin/sh {_HOOK}\n"
    node.write("/etc/systemd/system/kubelet.service.d/20-hook.conf", unit)
    node.run("systemctl", "daemon-reload")
    node.sync()


def read_kubelet_run(node: Node) -> str:
    """Return an ID that changes with each start of the node's kubelet."""
    return node.run("systemctl", "show", "--value", "--property=InvocationID", "kubelet").stdout


def read_kubelet_command(node: Node) -> list[str]:
    """Return the program and the arguments of the running kubelet."""
    command = "cat /proc/$(systemctl show --value --property=MainPID kubelet)/cmdline"
    return node.run("sh", "-c", command).stdout.split("\0")[:-1]


def list_containers(cluster: Sandbox) -> dict[str, list[str]]:
    """Return each pod's phase and container IDs, which change if the pod is disturbed."""
    pods = json.loads(cluster.kubectl("get", "pods", "--output=json"))["items"]
    return {
        pod["metadata"]["name"]: [
            pod["status"]["phase"],
            *(each.get("containerID", "") for each in pod["status"].get("containerStatuses", ())),
        ]
        for pod in pods
    }


def find_traces(node: Node) -> list[str]:
    """Return the paths at which kubedial could have left something on a node."""
    directories = ("/etc", "/opt", "/run", "/usr/local/bin", "/var/lib")
    found = node.run("find", *directories, "-maxdepth", "5", check=False).stdout.split("\n")
    ours = ("kubedial", "/etc/kubernetes/", "/etc/systemd/system/kubelet.service.d/zz")
    return sorted(path for path in found if any(part in path for part in ours))


def agent_pid(node: Node) -> int:
    """Return the agent's process ID as the node sees it, or zero while no agent runs."""
    shown = node.run("systemctl", "show", "--value", "--property=MainPID", "kubedial-agent")
    return int(shown.stdout)


def resident_mib(node: Node, pid: int) -> float:
    return int(node.read(f"/proc/{pid}/status").partition("VmRSS:")[2].split()[0]) / 1024
