"""The parts that all Kubernetes objects share: metadata, conditions, selectors and URLs."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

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
        # Each unit may appear once, so that the sum cannot overflow.
        pattern="^" + "".join(rf"([0-9]{{1,6}}(\.[0-9]{{1,3}})?{u})?" for u in _UNITS) + "$",
        min_length=2,
        max_length=32,
        description="A duration with a unit, such as 30s, 10m or 1h30m.",
    ),
]


class Model(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """A part of an object. Decoding skips the fields that a model does not declare."""


class CelRule(NamedTuple):
    """A check across fields, written in CEL for the API server and in Python for files."""

    cel: str
    holds: Callable[[Any], bool]
    message: str


class OwnerReference(Model, frozen=True, kw_only=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class ManagedFields(Model, frozen=True, kw_only=True):
    subresource: str = ""
    time: datetime | None = None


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
    managed_fields: tuple[ManagedFields, ...] = ()

    @property
    def status_written_at(self) -> datetime | None:
        """The time of the last status write, by the API server's clock and not the writer's."""
        times = (each.time for each in self.managed_fields if each.subresource == "status")
        return max(filter(None, times), default=None)


class Object(Model, frozen=True, kw_only=True):
    metadata: ObjectMeta

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


ObjectT = TypeVar("ObjectT", bound=Object)


class Resource(msgspec.Struct, Generic[ObjectT], frozen=True):
    """Where the API server serves one kind, and the model that its objects are decoded into."""

    api_version: str
    kind: str
    plural: str
    model: type[ObjectT]
    namespace: str = ""
    """Empty for a cluster-scoped kind, or for all namespaces."""
    status_by_node: bool = False
    """A node writes the status, so a status that does not fit the model is read as empty."""

    def within(self, namespace: str) -> "Resource[ObjectT]":
        return replace(self, namespace=namespace)


class Condition(Model, frozen=True, kw_only=True):
    type: Word
    """The name of the condition."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition is true."""
    reason: Word
    """The cause of the status, as one word for programs."""
    message: Message = ""
    """The cause of the status, as a message for people."""
    observed_generation: int = 0
    """The generation of the spec that this condition describes."""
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
    """Return the conditions with their times: `now` for a changed status, or the old time."""

    def add_time(condition: Condition) -> Condition:
        before = find_condition(previous, condition.type)
        since = before and before.status == condition.status and before.last_transition_time
        return replace(condition, last_transition_time=since or now.replace(microsecond=0))

    return tuple(map(add_time, conditions))


def clipped(message: str, limit: int = MAX_MESSAGE_LENGTH) -> str:
    return message if len(message) <= limit else message[: limit - 3] + "..."


class LabelTest(Model, frozen=True, kw_only=True):
    """One expression of a label selector or of a pod's node affinity."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        return compare_integers(value or "", self.operator, next(iter(self.values), ""))


def compare_integers(value: str, operator: str, bound: str) -> bool:
    """Return True if both are integers, and `value` is greater (Gt) or less (Lt) than `bound`."""
    try:
        difference = int(value) - int(bound)
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


class Requirement(LabelTest, frozen=True, kw_only=True):
    key: Annotated[str, Meta(min_length=1, max_length=317)]
    """The key of the label to test."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: Annotated[tuple[Word, ...], Meta(max_length=256)] = ()
    """The values that In and NotIn compare the label with."""

    RULES = (
        CelRule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
            "In and NotIn need values; Exists and DoesNotExist take none",
        ),
    )


class LabelSelector(Model, frozen=True, kw_only=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Meta(max_length=64)] = ()
    """Tests of labels that must all pass."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )
