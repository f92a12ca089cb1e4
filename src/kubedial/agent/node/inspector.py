"""Gives the checks before a restart their view of this node."""

from concurrent.futures import Future, ThreadPoolExecutor

from kubedial.agent.node import wrapper_status
from kubedial.agent.node.host import Host
from kubedial.agent.node.pods.usage import add_usage
from kubedial.engine.change.gate import NodeView
from kubedial.engine.change.kubelet_inputs import KubeletInputs


class NodeInspector:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._pool = ThreadPoolExecutor(1, "preflight")
        self._last_prefetched: KubeletInputs | None = None

    def view(self) -> NodeView:
        """Return a view of the node as the host last observed it, for one reconcile."""
        host, ask_binary = self._host, self._host.launcher.ask_binary
        answers: dict[KubeletInputs, Future[str | None]] = {}

        def prefetch(inputs: KubeletInputs) -> None:
            # A held change is checked again and again, and seldom gets as far as the binary.
            if inputs != self._last_prefetched:
                answers[inputs] = self._pool.submit(ask_binary, inputs)
                self._last_prefetched = inputs

        def ask(inputs: KubeletInputs) -> str | None:
            return answers[inputs].result() if inputs in answers else ask_binary(inputs)

        return NodeView(
            next_start=host.on_disk,
            launcher=host.launcher.info,
            running=host.running,
            policy=host.policy,
            flags_unavailable=host.flags_unavailable,
            read_facts=host.facts,
            add_usage=lambda pods, wanted, facts: add_usage(pods, host.config, wanted, facts),
            ask_binary=ask,
            prefetch_binary=prefetch,
            why_no_config_dir=lambda: wrapper_status.explain_missing_config_dir(
                host.launcher.unit, host.config
            ),
        )
