"""The holds that the controller imposes itself, when it cannot build an assignment for a node."""

from msgspec.structs import replace

from kubedial.api.nodeconfig import FLAGS_FEATURE, MAX_ASSIGNMENT_BYTES, MAX_REVISIONS, NodeError
from kubedial.api.reasons import REASONS, node_error
from kubedial.engine.words import format_list
from kubedial.fleet.model.nodes import Fleet, FleetNode
from kubedial.fleet.model.revisions import edits_flags, find_known_release, measure_size
from kubedial.fleet.model.selection import selects
from kubedial.fleet.rollout.spec_edits import find_missing_revisions, resolve_revisions
from kubedial.fleet.rollout.targets import RolloutTarget


def check_assignable(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    """Return why the node cannot be given this change, or None if it can."""
    if refusal := fleet.unwritable.get(node.name):
        message = f"its NodeKubeletConfig cannot be written: {refusal}"
        return node_error("AssignmentRejected", message)
    error = check_variant(target, node, fleet) or _check_release(target, node, fleet)
    error = error or _check_agent(target, node, fleet)
    if error is None and node.promoted_revisions.keys() - {target.name}:
        error = _check_size(target, node, fleet) or _check_untried_values(target, node, fleet)
    return error or _check_other_profiles(target, node, fleet)


def check_variant(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    """Return an error if the profile has a ConfigMap for each release, but not for this node's."""
    if target.profile.spec.config_map is None:
        return None
    revision = fleet.history.get((target.name, target.wanted_revision(node, fleet)))
    if revision is None or revision.for_release(node.release):
        return None
    return node_error("NoConfigForRelease", revision.describe_missing_variant(node.release))


def _check_agent(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    """Return an error if the node's agent would take the revision's flags for unknown fields."""
    if FLAGS_FEATURE in node.status.features:
        return None
    wanted = target.wanted_revision(node, fleet)
    is_latest = wanted == target.revision.revision
    revision = target.revision if is_latest else fleet.history.get((target.name, wanted))
    if revision is None or not edits_flags(revision):
        return None
    return node_error("AgentTooOld", "its agent is too old for spec.flags. Upgrade the agent.")


def _check_release(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    if not target.release_errors or target.rejections or target.is_returning(node):
        return None
    release = find_known_release(node.kubelet_version)
    finding = target.release_errors.get(release) if release else None
    if finding is None or target.wanted_revision(node, fleet) != target.revision.revision:
        return None
    message = f"kubelet {release} would not start: {finding.message}. {finding.fix}"
    return replace(node_error("InvalidConfiguration", message), rule=finding.rule)


def _check_size(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    revisions = resolve_revisions(node, target.revisions_after(node, fleet), fleet)
    if sum(map(measure_size, revisions)) <= MAX_ASSIGNMENT_BYTES:
        return None
    message = f"its profiles and their files exceed {MAX_ASSIGNMENT_BYTES} bytes. Shrink some."
    return node_error("AssignmentTooLarge", message)


def _check_untried_values(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    untried = target.find_first_use(node, fleet)
    if untried is None or untried.profile is target.profile or not untried.obstacle:
        return None
    name = untried.profile.metadata.name
    message = (
        f"the change would bring profile {name}'s {format_list(sorted(untried.fields))} into "
        f"use, which has passed on no node, and {name} {untried.obstacle}"
    )
    return node_error("UntriedValues", message)


def _check_other_profiles(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeError | None:
    upgrading = list_unfinished_upgrades(node)
    if upgrading and target.name not in upgrading and not node.busy:
        message = f"it must first take profile {upgrading[0]}'s ConfigMap for its upgraded kubelet"
        return node_error("UpgradeUnfinished", message)
    if len(node.promoted_revisions) >= MAX_REVISIONS and not node.promoted(target.name):
        message = f"it has {MAX_REVISIONS} profiles, which is the limit. Merge some of them."
        return node_error("TooManyProfiles", message)
    for name, revision in find_missing_revisions(node, fleet):
        stays = name not in fleet.profiles or selects(fleet.profiles[name], node)
        rule = REASONS["RevisionUnknown"].rule
        if name != target.name and stays and rule not in target.profile.spec.acknowledge:
            message = (
                f"it runs {name}@{revision}, whose content the cluster no longer has. Apply that "
                f"profile again, or acknowledge {rule} to drop its values."
            )
            return node_error("RevisionUnknown", message)
    return None


def list_unfinished_upgrades(node: FleetNode) -> list[str]:
    """Return the profiles whose ConfigMap for its new release an upgraded node has not promoted."""
    assignment, good = node.spec.assignment, node.status.last_known_good
    if assignment is None or good is None:
        return []
    return [
        revision.profile
        for revision in assignment.revisions
        if revision.variants and (form := revision.for_release(node.release))
        for ref in good.revisions
        if ref.key == revision.key and ref.config_map != form.config_map
    ]
