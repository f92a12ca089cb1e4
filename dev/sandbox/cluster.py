"""A sandbox as its users see it: a control plane, and the nodes that join it."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from bundling.cache import locked
from sandbox import processes
from sandbox.control_plane import ControlPlane, is_ready
from sandbox.disk import IMAGE_ARCHIVE
from sandbox.errors import SandboxError
from sandbox.footprint import Footprint, check_name
from sandbox.host import why_unavailable
from sandbox.image import IMAGE
from sandbox.interrupts import interrupt_on_termination, uninterrupted
from sandbox.layouts import LAYOUTS
from sandbox.layouts.frame import provision
from sandbox.network import NODE_NUMBERS, Network
from sandbox.node import OWN_KERNEL_MARK, Node
from sandbox.processes import COMMAND_TIMEOUT, Argument, Daemon, Result
from sandbox.releases import LATEST, binaries, resolve_version
from sandbox.waiting import wait_for


class Sandbox:
    """A cluster that is up inside its `with` block, and gone after it unless `keep` was called."""

    def __init__(self, name: str, release: str = LATEST) -> None:
        _require_capable_host()
        resolve_version(release)
        self.name = name
        self.release = release
        self._footprint = Footprint(name)
        self._network = Network(self._footprint)
        self._control_plane = ControlPlane(self._footprint, self._network, release)
        self._cleanup = ExitStack()
        self.directory = self._footprint.directory
        self.kubeconfig = self._control_plane.kubeconfig

    @classmethod
    def attach(cls, name: str) -> Self:
        """Return a sandbox that is already up. Use it without `with`."""
        _require_capable_host()
        directory = Footprint.find_live(name).directory
        if not (directory / "release").exists():
            raise SandboxError(f"sandbox {name} is still starting", "Try again in a moment.")
        return cls(name, (directory / "release").read_text())

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(interrupt_on_termination())
            cleanup.callback(self._release)
            self._footprint.claim()
            self._network.create()
            self._control_plane.start(token_holders=LAYOUTS)
            (self.directory / "nodes").mkdir()
            (self.directory / "release").write_text(self.release)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def keep(self) -> None:
        """Leave the sandbox up after its block and after this process, until `down`."""
        self._footprint.keep()

    def down(self) -> None:
        """Take down a sandbox that was kept."""
        with uninterrupted():
            self._footprint.destroy()

    @property
    def env(self) -> dict[str, str]:
        """The environment in which kubectl and kubedial find this cluster."""
        path = [binaries(self.release), Path(sys.executable).parent, *os.get_exec_path()]
        return {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
            "PATH": os.pathsep.join(map(str, path)),
        }

    @property
    def endpoint(self) -> str:
        """The API server's address and port, as nodes reach it."""
        return self._control_plane.endpoint

    @property
    def join_token(self) -> str:
        return self._control_plane.join_token

    def join_configuration(self, **node_registration: object) -> dict[str, Any]:
        """Return the document that `kubeadm join --config` needs to join this cluster."""
        token = {
            "apiServerEndpoint": self.endpoint,
            "token": self.join_token,
            "unsafeSkipCAVerification": True,
        }
        return {
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": token},
            "nodeRegistration": node_registration,
        }

    def command_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line that runs the rest in the control plane's network."""
        return (*self._footprint.cgroup_prefix(), *self._network.command_prefix())

    def run(
        self,
        *argv: Argument,
        input: str | None = None,  # noqa: A002
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
        env: Mapping[str, str] | None = None,
    ) -> Result:
        """Run a host command in the control plane's network, with `env` on top of `self.env`."""
        env = {**self.env, **(env or {})}
        return processes.run(
            *argv, through=self.command_prefix(), input=input, check=check, timeout=timeout, env=env
        )

    def kubectl(
        self,
        *args: Argument,
        input: str | None = None,  # noqa: A002
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
    ) -> str:
        return self.run("kubectl", *args, input=input, check=check, timeout=timeout).stdout

    def spawn(self, name: str, *argv: Argument, env: Mapping[str, str] | None = None) -> Daemon:
        """Start a host command as `run` does, but in the background."""
        env = {**self.env, **(env or {})}
        return self._footprint.spawn(
            check_name(name), *self._network.command_prefix(), *argv, env=env
        )

    def stop_api_server(self) -> None:
        self._control_plane.stop_api_server()

    def start_api_server(self) -> None:
        """Return once it is ready."""
        self._control_plane.start_api_server()

    def save_etcd(self) -> None:
        self._control_plane.copy_etcd("etcd", "etcd-saved")

    def restore_etcd(self) -> None:
        """Take the cluster's objects back to what they were at `save_etcd`."""
        self._control_plane.copy_etcd("etcd-saved", "etcd")

    def stop_controllers(self) -> None:
        """End the controller manager and the scheduler, for good."""
        self._control_plane.stop_controllers()

    @property
    def nodes(self) -> list[Node]:
        """Every node, by name."""
        return [self.node(directory.name) for directory in sorted(self.directory.glob("nodes/*"))]

    def node(self, name: str) -> Node:
        if not (self.directory / "nodes" / check_name(name)).exists():
            known = ", ".join(node.name for node in self.nodes) or "none"
            raise SandboxError(f"sandbox {self.name} has no node {name}", f"Its nodes: {known}.")
        return Node(name, self._footprint, self._network, self._control_plane)

    def boot_node(self, name: str, release: str | None = None, *, own_kernel: bool = False) -> Node:
        """Boot a machine that is ready for `Node.join`, with the kubelet of `release`."""
        release = release or self.release
        binaries(release)
        self._reserve(name, own_kernel=own_kernel)
        node = self.node(name)
        node.install(release)
        node.power_on()
        node.run("ctr", "--namespace=k8s.io", "images", "import", IMAGE_ARCHIVE)
        node.sync()
        return node

    def add_node(
        self,
        name: str,
        release: str | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        own_kernel: bool = False,
        layout: str | None = None,
    ) -> Node:
        """Boot a node and join it; it is Ready on return. Safe to call from several threads.

        With `own_kernel`, it is a virtual machine, which is slower and more like production.
        `layout` is a key of `LAYOUTS`: the distribution whose units and files start the kubelet.
        """
        if layout is not None and layout not in LAYOUTS:
            raise SandboxError(f"there is no layout {layout}", f"Use one of: {', '.join(LAYOUTS)}.")
        node = self.boot_node(name, release, own_kernel=own_kernel)
        self._join(node, labels, layout)
        return node

    def add_nodes(
        self,
        *names: str,
        releases: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[Node]:
        """Add nodes side by side. `releases` names those that differ from the control plane."""
        chosen = [(releases or {}).get(name, self.release) for name in names]
        for release in chosen:
            binaries(release)  # here, where Ctrl-C can still stop a download
        # Booting adds to the host, so a clean-up must wait for it. Joining stays inside the node.
        with uninterrupted(), ThreadPoolExecutor() as booting:
            nodes = list(booting.map(self.boot_node, names, chosen))
        joining = ThreadPoolExecutor()
        joins = [joining.submit(self._join, node, labels) for node in nodes]
        joining.shutdown(wait=False)
        for join in joins:
            join.result()
        return nodes

    def configz(self, node_name: str, timeout: float = 30) -> dict[str, Any]:
        """Return the configuration that a node's kubelet runs with, waiting out a restart."""
        path = f"/api/v1/nodes/{node_name}/proxy/configz"
        config: dict[str, Any] = wait_for(
            lambda: self._control_plane.get_object(path).get("kubeletconfig"),
            f"the kubelet of node {node_name} to answer /configz",
            timeout,
        )
        return config

    def run_pods(self, per_node: int = 2, nodes: Sequence[str] = (), app: str = "web") -> list[str]:
        """Run pods on these nodes, or on all. Return their names once each is Ready.

        They have no owner, so a pod that is lost stays lost, where a test can see it.
        """
        pods = {
            f"{app}-{node}-{index}": node
            for node in nodes or [node.name for node in self.nodes]
            for index in range(per_node)
        }
        items = [_pod(name, node, app) for name, node in pods.items()]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("create", "--validate=false", "--filename=-", input=manifest)
        for name in pods:
            path = f"/api/v1/namespaces/default/pods/{name}"
            wait_for(partial(self._is_ready, path), f"pod {name} to be Ready")
        return list(pods)

    def _is_ready(self, path: str) -> bool:
        return is_ready(self._control_plane.get_object(path))

    def _join(
        self, node: Node, labels: Mapping[str, str] | None, layout: str | None = None
    ) -> None:
        if layout:
            provision(node, LAYOUTS[layout], self._control_plane)
        else:
            node.join()
        if labels:
            self.kubectl("label", "node", node.name, *map("=".join, labels.items()))

    def _reserve(self, name: str, *, own_kernel: bool) -> None:
        """Take a node's name, and the number from which its addresses follow."""
        self._footprint.require_up()
        with locked(self.directory / "nodes"):
            taken = [node.name for node in self.nodes]
            if check_name(name) in taken:
                raise SandboxError(f"sandbox {self.name} already has a node {name}")
            if len(taken) == len(NODE_NUMBERS):
                raise SandboxError(f"sandbox {self.name} has no address left for another node")
            number = NODE_NUMBERS[len(taken)]
            # Prepared aside, so that no other thread finds a node without a number.
            staged = self.directory / "new-node"
            staged.mkdir(exist_ok=True)
            (staged / "number").write_text(str(number))
            if own_kernel:
                (staged / OWN_KERNEL_MARK).touch()
            staged.rename(self.directory / "nodes" / name)

    def _release(self) -> None:
        with uninterrupted():
            self._footprint.release()


def _require_capable_host() -> None:
    if reason := why_unavailable():
        raise SandboxError(reason, "Run it as root on x86-64 Linux; a virtual machine will do.")


def _pod(name: str, node: str, app: str) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": app}},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 1,  # `sleep` as process 1 ignores SIGTERM
            "containers": [{"name": app, "image": IMAGE}],
        },
    }
