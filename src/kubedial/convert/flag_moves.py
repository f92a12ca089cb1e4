"""Finds the fields that can take the place of a node's flags, so that no value changes."""

import json
import re
from collections.abc import Iterable

from kubedial.api.nodeconfig import Revision
from kubedial.convert.import_profiles import IDENTITY_FIELDS, Moves, unpack_moves
from kubedial.engine.change.compose import Composition
from kubedial.engine.change.difference import diff
from kubedial.engine.change.dropin import Values, flatten, nest
from kubedial.engine.change.flag_checks import check_flag_edit, find_field_of_flag
from kubedial.engine.change.policy import policy_objection, policy_warnings
from kubedial.engine.change.reexpress import drop_in_over, find_secrets, reexpress
from kubedial.engine.fieldpaths import overlap
from kubedial.engine.findings import FieldPath
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.flag_edits import flag_path, without_flag_edits
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.validation import check_fragment
from kubedial.fleet.model.reported_config import NodeKubelet

# Why a flag stays on its node.
FIXED = "no profile may change a node's identity, its credentials or where its files are"
NO_FIELD = "no field does the same. To change such a flag, set it under spec.flags.set"
OWN_VALUE = "the value belongs to one node"
FOLLOWS_RUNTIME = "the value has to follow the node's container runtime"
AT_REGISTRATION = "a node registers before it gets any profile"
SECRET = "a profile must hold no secret"
INVALID = "no profile may have that value"
POLICY = "the node's policy protects the field"
NO_SAME_EFFECT = "the field would not have the same effect"
HIDES_A_VALUE = "without the flag, a value in another profile or a later drop-in would take effect"

_OF_ONE_NODE = IDENTITY_FIELDS | {"tlsCertFile", "tlsPrivateKeyFile"}
_OF_RUNTIME = ("containerRuntimeEndpoint", "imageServiceEndpoint", "cgroupDriver")
_OF_REGISTRATION = ("registerNode", "registerWithTaints")


class FlagMover:
    """Works out moves for one node, and checks each by loading it among the node's layers."""

    def __init__(self, kubelet: NodeKubelet) -> None:
        self._kubelet = kubelet
        self._own = load_best_effort(kubelet.layers, kubelet.release)
        self._now = kubelet.compose()
        self.names = sorted({each.name for each in split_flags(kubelet.layers.flags)} - {""})
        """The flags of the node's own command line."""

    def move(self, names: Iterable[str]) -> tuple[Moves, dict[str, str]]:
        """Return the moves for these flags, and why each of the others has to stay."""
        moves: Moves = {}
        staying = {}
        for name in names:
            if why := self._explain_staying(name):
                staying[name] = why
            else:
                moves[flag_path(name)] = self.build_move(name)
        if len(moves) < 2 or not self._explain_change(moves):
            return moves, staying
        together: Moves = {}
        for path, config in moves.items():
            if why := self._explain_change(together | {path: config}):
                staying[path[0][2:]] = why
            else:
                together[path] = config
        return together, staying

    def build_move(self, name: str) -> dict[str, object]:
        """Return the configuration that stands for a flag, with whatever undoes its side effects.

        A flag replaces a whole map, which a drop-in only adds to, and it triggers no default.
        """
        own, field = self._own, find_field_of_flag(name)
        values: Values = {
            path: last.value
            for path, (*_, last) in own.history.items()
            if last.origin.source == f"--{name}" and overlap(path, field) and last.value is not None
        }
        if field and own.flags.get(name) == "true":  # A switch that acts beside its field.
            values[field] = True
        form = drop_in_over(self._kubelet.layers)
        return nest(
            without_flag_edits(reexpress(own, form, values | {flag_path(name): None}).values)
        )

    def compose_with(self, moves: Moves) -> Composition:
        """Return the node with these moves below all of its profiles."""
        content = json.dumps(nest(unpack_moves(moves)))
        active = (Revision(profile="", revision="", content=content), *self._kubelet.active)
        return self._kubelet._replace(active=active).compose()

    def is_permitted(self, after: Composition) -> bool:
        node, accepted = self._kubelet, [self._now.values]
        return not policy_objection(node.policy, after.values, node.layers, node.release, accepted)

    def _explain_staying(self, name: str) -> str:
        field, refusal = find_field_of_flag(name), check_flag_edit(name, None)
        if refusal and refusal.rule != "flag-unknown":
            return FIXED
        if not field:
            return NO_FIELD
        if field[0] in _OF_ONE_NODE or self._names_the_node(name):
            return OWN_VALUE
        if field[0] in _OF_RUNTIME:
            return FOLLOWS_RUNTIME
        if field[0] in _OF_REGISTRATION:
            return AT_REGISTRATION
        config = self.build_move(name)
        if find_secrets(flatten(config)):
            return SECRET
        if any(each.severity == "error" for each in check_fragment(config, self._kubelet.release)):
            return INVALID
        # The policy lets a node keep a value that it has. A node that joins later may not have it.
        if any(policy_warnings(self._kubelet.policy, flatten(config), self._kubelet.release)):
            return POLICY
        return self._explain_change({flag_path(name): config})

    def _names_the_node(self, name: str) -> bool:
        """Return True if the flag's value holds the node's own name or address."""
        own = (self._kubelet.name, *self._own.flags.get("node-ip", "").split(","))
        given = (
            each.value or ""
            for each in split_flags(self._kubelet.layers.flags)
            if each.name == name
        )
        words = {word for value in given for word in re.split("[,/]", value)}
        return not words.isdisjoint(filter(None, own))

    def _explain_change(self, moves: Moves) -> str:
        """Return why the node could not take these moves without any change, or "" if it could."""
        now, after = self._now, self.compose_with(moves)
        if now.effective is None or after.effective is None:
            return NO_SAME_EFFECT
        for change in diff(now.effective, after.effective):
            origin, owner = after.effective.origin(*change.field), after.profiles.get(change.field)
            is_later = origin and origin.kind == "file" and not after.is_ours(origin)
            return HIDES_A_VALUE if owner or is_later else NO_SAME_EFFECT
        if not _list_faults(after) <= _list_faults(now):
            return NO_SAME_EFFECT
        return "" if self.is_permitted(after) else POLICY


def _list_faults(composition: Composition) -> set[tuple[str, FieldPath]]:
    errors = {(each.rule, each.field) for each in composition.errors}
    return errors | {(each.rule, each.field) for each in composition.unapplied}
