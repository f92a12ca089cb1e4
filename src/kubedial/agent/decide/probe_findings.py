"""What the agent has found out about the probe pod that it last asked for."""

from enum import IntEnum

import msgspec

from kubedial.api.core import Pod
from kubedial.api.probe import ProbeReport


class Answer(IntEnum):
    """The outcome of looking up the API server's Service in DNS. More is better."""

    NONE = 0
    NO_SUCH_NAME = 1
    ADDRESS = 2


class DnsResult(msgspec.Struct, frozen=True, kw_only=True):
    answer: Answer = Answer.NONE
    """What the pod gets when it asks as its resolv.conf says."""
    expected: Answer = Answer.NONE
    """What the cluster's DNS has been seen to be capable of."""
    asked: str = ""
    """The name servers and the first search domain, in words."""
    problem: str = ""
    """Why the lookup could not be made."""


class ProbeFindings(msgspec.Struct, frozen=True, kw_only=True):
    id: str = ""
    image: str = ""
    """The runtime's sandbox image. Empty if the runtime does not name it."""
    pod: Pod | None = None
    report: ProbeReport | None = None
    dns: DnsResult | None = None
    serves_logs: bool = True
    """False if the kubelet is configured not to."""
