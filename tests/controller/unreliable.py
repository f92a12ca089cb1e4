"""A connection to a real API server that throttles, loses replies and expires watches."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping

from kubedial.kube import errors
from kubedial.kube.kubeconfig import Kubeconfig
from kubedial.kube.transport import Transport


class Unreliable(Transport):
    def __init__(self, config: Kubeconfig) -> None:
        super().__init__(config)
        self.faults: Counter[str] = Counter()
        self._rng = random.Random(1)

    def _strikes(self, fault: str, chance: float) -> bool:
        strikes = self._rng.random() < chance
        self.faults[fault] += strikes
        return strikes

    def fetch(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> bytes:
        write = method != "GET" and "/leases" not in path
        if write and self._strikes("throttled", 0.15):
            raise errors.ThrottledError("too many requests")
        reply = super().fetch(method, path, body, headers, timeout)
        if write and self._strikes("reply lost", 0.2):
            raise errors.UnreachableError("the write landed, and the reply did not")
        return reply

    def lines(self, path: str, silence_limit: float) -> Iterator[bytes]:
        for line in super().lines(path, silence_limit):
            if self._strikes("watch expired", 0.04):
                raise errors.ExpiredError("too old resource version")
            yield line
