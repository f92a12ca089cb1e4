"""What all Kubernetes objects share: metadata, conditions, selectors, and where they are served."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

GROUP = "kubedial.io"
VERSION = "v1beta1"
API_VERSION = f"{GROUP}/{VERSION}"
NAMESPACE = "kubedial-system"

MAX_MESSAGE_LENGTH = 2048
Message = Annotated[str, Meta(max_length=MAX_MESSAGE_LENGTH)]
Name = Annotated[str, Meta(min_length=1, max_length=253)]
Word = Annotated[str, Meta(max_length=128)]
_UNITS = ("h", "m", "s", "ms")
Duration = Annotated[
    str,
    Meta(
        # Each unit once, so that the sum cannot overflow.
        pattern="^" + "".join(rf"([0-9]{{1,6}}(\.[0-9]{{1,3}})?{u})?" for u in _UNITS) + "$",
        min_length=2,
        max_length=32,
        description="A duration with a unit, such as 30s, 10m or 1h30m.",
    ),
]


class Model(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """A part of an object. Decoding skips the fields that a model does not declare."""


class Rule(NamedTuple):
    """A check across fields: in CEL for the API server, and in Python for files."""

    cel: str
    holds: Callable[[Any], bool]
    message: str


class OwnerReference(Model, frozen=True, kw_only=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class ObjectMeta(Model, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Model, frozen=True, kw_only=True):
    metadata: ObjectMeta


ObjectT = TypeVar("ObjectT", bound=Object)


class Resource(msgspec.Struct, Generic[ObjectT], frozen=True):
    """Where the API server keeps one kind, and the model that its objects are read into."""

    api_version: str
    kind: str
    plural: str
    model: type[ObjectT]
    namespace: str = ""
    """Empty for a cluster-scoped kind, or for all namespaces."""
    status_by_node: bool = False
    """A node writes the status, so one that does not fit the model is read as none."""

    def within(self, namespace: str) -> "Resource[ObjectT]":
        return msgspec.structs.replace(self, namespace=namespace)


class Condition(Model, frozen=True, kw_only=True):
    type: Word
    """The aspect that this condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Word
    """Why, as one stable word."""
    message: Message = ""
    """Why, for people."""
    observed_generation: int = 0
    """The generation of the spec that it describes."""
    last_transition_time: datetime | None = None
    """When the status last changed."""


Conditions = Annotated[
    tuple[Condition, ...],
    Meta(
        max_length=16,
        extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    ),
]


def find_condition(conditions: Iterable[Condition], type_: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type_), None)


def with_transition_times(
    conditions: Iterable[Condition], previous: tuple[Condition, ...], now: datetime
) -> tuple[Condition, ...]:
    """Date each condition: `now` if its status has just changed, and as before if it has not."""

    def dated(condition: Condition) -> Condition:
        before = find_condition(previous, condition.type)
        since = (
            before.last_transition_time if before and before.status == condition.status else None
        )
        return msgspec.structs.replace(
            condition, last_transition_time=since or now.replace(microsecond=0)
        )

    return tuple(map(dated, conditions))


def clipped(message: str, limit: int = MAX_MESSAGE_LENGTH) -> str:
    return message if len(message) <= limit else message[: limit - 3] + "..."


class Requirement(Model, frozen=True, kw_only=True):
    key: Annotated[str, Meta(min_length=1, max_length=317)]
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: Annotated[tuple[Word, ...], Meta(max_length=256)] = ()
    """What In and NotIn compare it with."""

    RULES = (
        Rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
            "In and NotIn need values; Exists and DoesNotExist take none",
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model, frozen=True, kw_only=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Meta(max_length=64)] = ()
    """Tests that must all pass."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )
