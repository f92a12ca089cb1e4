"""One real node with its agent. The test writes its assignments, as the controller would."""

import contextlib
import json

import msgspec

from kubedial.agent.decide.state import compute_digest
from kubedial.api.nodeconfig import NODE_CONFIGS, Assignment, NodeConfigStatus, Revision
from sandbox import IMAGE, Sandbox, SandboxError, product, wait_for


def is_settled(status):
    # On a busy machine, a kubelet that has just started may be NotReady for some seconds.
    passing = ("NodeUnhealthy", "KubeletStarting")
    just_started = status.state == "Held" and status.error.reason in passing
    return status.state not in ("Trial", "RollingBack") and not just_started


@contextlib.contextmanager
def single_node(name, release="1.34"):
    with Sandbox(name) as cluster:
        node = cluster.add_node("n1", release)
        # The controller makes the node's objects and rights, and is not needed after that.
        product.install(cluster).terminate()
        yield Bench(cluster, node)


class Bench:
    def __init__(self, cluster, node):
        self.cluster, self.node = cluster, node
        self.client = product.connect(cluster)
        self.first_configz = self.configz()
        self._generation = 0

    def assign(self, config, soak="0s", **options):
        """Assign `config`, or the local configuration for None. Return the assignment's name."""
        content = json.dumps(config)
        revision = Revision(profile="test", revision=compute_digest(content), content=content)
        revisions = () if config is None else (revision,)
        assignment = Assignment(revisions=revisions, soak=soak, **options)
        self.write_spec({"assignment": assignment})
        return assignment.ref.name

    def write_spec(self, spec):
        patch = [{"op": "add", "path": "/spec", "value": spec}]
        self._generation = self.client.patch(NODE_CONFIGS, "n1", patch).metadata.generation

    @property
    def status(self):
        return product.node_status(self.client, "n1")

    def local_status(self):
        shown = self.node.run("kubedial", "agent", "status", "-o", "json").stdout
        return msgspec.json.decode(shown, type=NodeConfigStatus)

    def wait(self, condition, what, timeout=180):
        def answer():
            status = self.status
            return status.observed_generation >= self._generation and condition(status) and status

        try:
            return wait_for(answer, what, timeout)
        except SandboxError as error:
            log = self.node.run(
                "journalctl", "-u", "kubedial-agent", "-o", "cat", "-n", "25"
            ).stdout
            raise AssertionError(f"{error}\n{self.status}\n{log}") from None

    def reach(self, state, reason=None, timeout=180):
        def there(status):
            return status.state == state and reason in (None, status.error and status.error.reason)

        return self.wait(there, f"{state} {reason or ''}", timeout)

    def outcome(self, config, timeout=180, **options):
        self.assign(config, **options)
        return self.wait(is_settled, "an outcome", timeout)

    def promote(self, config, **options):
        self.assign(config, **options)
        return self.reach("Promoted")

    def soaking(self):
        """Wait until the trial's clock runs."""
        return self.wait(lambda status: status.trial and status.trial.ends_at, "a healthy trial")

    def configz(self):
        return self.cluster.configz("n1")

    def run_id(self):
        return product.read_kubelet_run(self.node)

    @contextlib.contextmanager
    def untouched(self):
        """Check that the kubelet is not restarted in the block."""
        before = self.run_id()
        yield
        assert self.run_id() == before, "the kubelet was restarted"

    def restart_kubelet(self):
        self.node.run("systemctl", "restart", "kubelet")
        self.configz()

    def pod(self, name, container=None, **spec):
        """Create a pod, and wait until it is Ready."""
        spec = {"nodeName": "n1", "terminationGracePeriodSeconds": 1} | spec
        spec["containers"] = [{"name": "main", "image": IMAGE} | (container or {})]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.cluster.kubectl("create", "--validate=false", "-f-", input=json.dumps(pod))
        self.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=60s")

    def delete_pods(self, *names):
        self.cluster.kubectl("delete", "pod", *(names or ["--all"]))

    def capacity(self):
        node = json.loads(self.cluster.kubectl("get", "node", "n1", "-o", "json"))
        return node["status"]["capacity"]

    def all_memory_but(self, mebibytes):
        """Return a configuration that leaves the pods this much memory."""
        total = int(self.capacity()["memory"].removesuffix("Ki"))
        eviction_threshold = 100
        return {"kubeReserved": {"memory": f"{total - (mebibytes + eviction_threshold) * 1024}Ki"}}

    def check_held(self, config, rule, pods, **options):
        """Assign `config`, check that `rule` holds it for these pods, and return the status."""
        before = product.list_containers(self.cluster)
        with self.untouched():
            status = self.outcome(config, **options)
        assert (status.state, status.error.rule) == ("Held", rule)
        assert status.error.pods == tuple(f"default/{name}" for name in pods)
        assert product.list_containers(self.cluster) == before
        return status

    def reset(self):
        """Bring the node to its local configuration and no pods, and return the bench."""
        self.delete_pods()
        self.promote(None)
        return self
