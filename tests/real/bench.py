"""One real node with its agent, and the test in the controller's place."""

import contextlib
import json

import msgspec

from kubedial.agent.state import digest_of
from kubedial.api.nodeconfig import NODE_CONFIGS, Assignment, NodeConfigStatus, Revision
from sandbox import IMAGE, Sandbox, SandboxError, product, wait_for


def is_settled(status):
    # On a busy machine, a kubelet that has just started may be NotReady for some seconds.
    just_started = status.state == "Held" and status.error.reason == "NodeUnhealthy"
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
        """None is the local configuration. Returns the assignment's name."""
        content = json.dumps(config)
        revision = Revision(profile="test", revision=digest_of(content), content=content)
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

    def wait(self, condition, what, timeout=60):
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

    def reach(self, state, reason=None, timeout=60):
        def there(status):
            return status.state == state and reason in (None, status.error and status.error.reason)

        return self.wait(there, f"{state} {reason or ''}", timeout)

    def outcome(self, config, timeout=60, **options):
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
        return product.kubelet_run(self.node)

    @contextlib.contextmanager
    def untouched(self):
        before = self.run_id()
        yield
        assert self.run_id() == before, "the kubelet was restarted"

    def restart_kubelet(self):
        self.node.run("systemctl", "restart", "kubelet")
        self.configz()

    def pod(self, name, container=None, **spec):
        """Returns once it is Ready."""
        spec = {"nodeName": "n1", "terminationGracePeriodSeconds": 1} | spec
        spec["containers"] = [{"name": "main", "image": IMAGE} | (container or {})]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.cluster.kubectl("create", "--validate=false", "-f-", input=json.dumps(pod))
        self.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=60s")

    def delete_pods(self, *names):
        self.cluster.kubectl("delete", "pod", *(names or ["--all"]))
