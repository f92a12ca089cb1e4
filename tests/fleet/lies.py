"""What a node that has been taken over might write as its status and its report."""

import random
from datetime import UTC, datetime, timedelta, timezone

import msgspec
from msgspec import inspect as types
from msgspec.structs import replace

from benchmarks import simulated
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import AssignmentRef, NodeConfigStatus, NodeState, RevisionRef
from kubedial.api.report import NodeKubeletReport, Report, ReportedFile

ESCAPE = "\x1b]0;owned\x07\x9b2J\N{RIGHT-TO-LEFT OVERRIDE}"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 6)}]\n" for n in range(1, 12)
)

_WORDS = (
    *("", "\0", ESCAPE, "%s{0}", "0-99999999", "1e999", "-1", "{}", "[]", "null", "::/999", "/"),
    *(
        "AwaitingTurn",
        "AgentPaused",
        "Frozen",
        "KubeletHealthy",
        "Unchanged",
        "maxPods",
        "Confirmed",
        "v9999.0",
    ),
    '{"policyName": 1, "entries": [], "machineState": {"0": null}}',
)
_NUMBERS = (0, 1, -1, 2**63 - 1, -(2**63))
_TIMES = (
    datetime.min.replace(tzinfo=timezone(timedelta(hours=23))),
    datetime.max.replace(tzinfo=timezone(timedelta(hours=-23))),
    datetime(2026, 3, 2, 12, tzinfo=UTC),
)
_FILES = (
    *(BOMB, "[" * 5000, "maxPods: 1e999", f'"{ESCAPE.encode("unicode_escape").decode()}": 1'),
    'clusterDomain: "\\e[2J"\nkubeReserved: {"\\e[2J": 1e99999999}\nevictionHard: {a: "nan%"}',
    "reservedMemory: [null, {limits: null}]\nlogging: {vmodule: [null]}\nfeatureGates: {a: null}",
    "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\nmemoryManagerPolicy: Static",
    "kubeReserved: {cpu: 100m, memory: 1Gi}\nprotectKernelDefaults: true",
)


def anything(rng: random.Random, info: types.Type):
    """A value that the schema of this type accepts."""
    match info:
        case types.Metadata():
            return anything(rng, info.type)
        case types.UnionType():
            return anything(rng, rng.choice([*info.types, info.types[0]]))
        case types.StructType():
            return info.cls(**{each.name: anything(rng, each.type) for each in info.fields})
        case types.VarTupleType():
            return tuple(anything(rng, info.item_type) for _ in range(rng.choice([0, 1, 2])))
        case types.DictType():
            return {rng.choice(_WORDS): anything(rng, info.value_type)}
        case types.StrType() if not info.pattern:
            longest = ESCAPE.ljust(info.max_length or 4096, "<")
            return rng.choice([*_WORDS, longest]) or "x" * (info.min_length or 0)
        case types.IntType(ge=least, le=most) if (least, most) != (None, None):
            allowed = [n for n in _NUMBERS if least is None or n >= least]
            return min(rng.choice(allowed), max(_NUMBERS) if most is None else most)
    choices = {
        types.StrType: ["kubelet"],
        types.BytesType: [b"", b"\xff\xfe\0", *(each.encode() for each in _FILES)],
        types.IntType: _NUMBERS,
        types.BoolType: [False, True],
        types.DateTimeType: _TIMES,
        types.LiteralType: getattr(info, "values", ()),
    }
    return rng.choice(choices.get(type(info), [None]))


def claiming(*keys: tuple[str, str]) -> AssignmentRef:
    return AssignmentRef.of(RevisionRef(profile=name, revision=digest) for name, digest in keys)


def lying_status(rng, honest: NodeConfigStatus, known) -> NodeConfigStatus:
    """Partly true, or it would never get past the first check. `known` are revisions to claim."""
    wild = anything(rng, types.type_info(NodeConfigStatus))
    claim = claiming(*rng.sample(sorted(known), min(len(known), rng.randint(0, 3))))
    lies = {name: getattr(wild, name) for name in wild.__struct_fields__ if rng.random() < 0.25}
    if rng.random() < 0.5:
        lies["state"] = rng.choice(list(NodeState)).value
    if rng.random() < 0.5:
        lies |= {"active": claim, "last_known_good": claim}
    return replace(honest, **lies)


def lying_report(rng: random.Random) -> Report:
    """As a reader gets it."""
    honest, wild = simulated.report(0), anything(rng, types.type_info(Report))
    config = ReportedFile(path=f"/{ESCAPE}", text=HEADER + rng.choice(_FILES))
    layers = replace(honest.layers, config=config)
    lies = {name: getattr(wild, name) for name in wild.__struct_fields__ if rng.random() < 0.3}
    report = replace(honest, **{"layers": layers} | lies)
    stored = {"metadata": ObjectMeta(name="liar"), "status": report}
    return msgspec.json.decode(msgspec.json.encode(stored), type=NodeKubeletReport).status
