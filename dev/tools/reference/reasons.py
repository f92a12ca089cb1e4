"""The page on states, reasons and drift, from the tables that the agent and `doctor` use."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import TypeVar

from kubedial.api.install.crds import read_docstrings
from kubedial.api.nodeconfig import NodeConfigStatus
from kubedial.api.profile import ProfileStatus
from kubedial.api.reasons import REASONS, NodeReason
from kubedial.api.remedies import DRIFT_REMEDIES, PROFILE_REMEDIES, STATE_REMEDIES, fill_in
from kubedial.engine.change.review import REVIEW_RULES
from tools.reference.markdown import notice, prose, table

_Member = TypeVar("_Member", bound=StrEnum)

_PAGE = """\
{notice}
# States and reasons

This page lists what a status can say, and what to do about each. `kubedial doctor` gives the same
advice for your cluster, with the names filled in.

| You saw it in | Look under |
|---|---|
| `status.state` of a NodeKubeletConfig | [Node states](#node-states) |
| `status.error.reason` of a NodeKubeletConfig | [Node reasons](#node-reasons) |
| A condition of a KubeletProfile | [Profile reasons](#profile-reasons) |
| `status.drift` of a NodeKubeletConfig | [Drift](#drift) |

## Node states

The state says what has become of the configuration that is assigned to the node.
`kubedial status NODE` shows it, together with the [reason](#node-reasons).

{states}
An assignment that failed or was inconclusive is not tried again until you retry it, or until the
assignment, the node's own configuration or its kubelet release changes.

The node's status also has these conditions.

{node_conditions}
## Node reasons

The reason says why a node has not promoted its assignment. If you are sure that a check is wrong
for your nodes, add its rule to the profile's `spec.acknowledge`.

### Before a restart

The kubelet has not been touched. `Refused` counts as a failure of the change. `Held` concerns only
this node, and ends when its cause does.

{before}
### Rules of the checks before a restart

Some of the reasons above have several rules, and `status.error.rule` names the one that applies.
It can also name an error or a warning of [`validate`](rules.md).

{rules}
### Symptoms that undo a trial

The agent undoes the change when a symptom has shown for longer than its timeout in total. The
verdict is `RolledBack` only if the symptom then ends with last-known-good. After the remedy below,
continue as the [node's state](#node-states) says.

{symptoms}
### Causes that pause a trial

These also hold a change that has not begun. The trial continues when the cause has gone.

{pauses}
### Other outcomes

None of these blames the change.

{verdicts}
## Profile reasons

A profile always has the `Ready` condition. The others are present only while they are true.

{profile_conditions}
`Ready`, `Reconciling` and `Stalled` share one reason, which `kubectl get kp` shows as STATE.

{profile_reasons}
## Drift

Drift is a difference between what is assigned, what is on disk, and what the running kubelet was
started with. The agent reports it, repairs only its own drop-in, and restarts nothing because of
it. An entry goes away when the edit is undone, or when the kubelet has restarted with it.

{drift}"""


def page() -> str:
    states = {"refusal": "Refused", "hold": "Held"}
    before = (
        (name, states[each.kind], cause, remedy, rule)
        for each, name, cause, remedy, rule in _node_reasons(*states)
    )
    symptoms = (
        (name, cause, remedy, f"{each.timeout} s", _verdict(each), rule)
        for each, name, cause, remedy, rule in _node_reasons("symptom")
    )
    rules = ((f"`{rule}`", f"`{name}`", prose(why)) for rule, (name, why) in REVIEW_RULES.items())
    profile_reasons = (
        (name, *meaning.split(": ", 1), remedy)
        for name, meaning, remedy in _members(PROFILE_REMEDIES)
    )
    header = ("Reason", "Cause", "Remedy")
    return _PAGE.format(
        notice=notice("src/kubedial/api"),
        states=table(("State", "Meaning", "Remedy"), _members(STATE_REMEDIES)),
        node_conditions=_conditions(NodeConfigStatus),
        before=table(("Reason", "State", "Cause", "Remedy", "Rule"), before),
        rules=table(("Rule", "Reason", "Cause"), rules),
        symptoms=table((*header, "Timeout", "Verdict", "Rule"), symptoms),
        pauses=table((*header, "Rule"), (row[1:] for row in _node_reasons("pause"))),
        verdicts=table(header, (row[1:4] for row in _node_reasons("verdict"))),
        profile_conditions=_conditions(ProfileStatus),
        profile_reasons=table(("Reason", "True conditions", "Meaning", "Remedy"), profile_reasons),
        drift=table(("Kind", "Meaning", "Remedy"), _members(DRIFT_REMEDIES)),
    )


def _node_reasons(*kinds: str) -> Iterator[tuple[NodeReason, str, str, str, str]]:
    """Yield each reason of these kinds, and the cells for its name, cause, remedy and rule."""
    for name, each in REASONS.items():
        if each.kind in kinds:
            rule = f"`{each.rule}`" if each.rule else ""
            yield each, f"`{name}`", prose(each.cause), _remedy(each.remedy), rule


def _members(remedies: dict[_Member, str]) -> Iterator[tuple[str, str, str]]:
    """Yield the name, docstring and remedy of each member of an enum. None may lack a remedy."""
    enum = type(next(iter(remedies)))
    meanings = read_docstrings(enum)
    return ((f"`{each}`", prose(meanings[each.name]), _remedy(remedies[each])) for each in enum)


def _conditions(status: type) -> str:
    """Return a table of the `Type: Meaning.` sentences that describe a status's conditions."""
    _, *parts = re.split(r"(?:^| )([A-Z]\w+): ", read_docstrings(status)["conditions"])
    rows = zip((f"`{name}`" for name in parts[::2]), map(prose, parts[1::2]), strict=True)
    return table(("Condition", "Meaning"), rows)


def _remedy(template: str) -> str:
    return prose(fill_in(template, "PROFILE", "NODE"))


def _verdict(reason: NodeReason) -> str:
    return "RolledBack" if reason.blames else "Inconclusive"
