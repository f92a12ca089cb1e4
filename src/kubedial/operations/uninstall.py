"""Takes kubedial off some nodes, or out of the cluster: profiles, then agents, then objects."""

from collections.abc import Callable, Iterator, Sequence

from kubedial.api.nodeconfig import LOCAL
from kubedial.api.profile import KubeletProfile
from kubedial.engine.words import format_count, format_list
from kubedial.errors import KubedialError
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.rollout.targets import FLEET_FROZEN
from kubedial.fleet.views.plan_preview import Preview, preview_uninstall
from kubedial.kube.client import Client
from kubedial.kube.errors import NotInstalledError
from kubedial.operations import remove_objects, snapshot
from kubedial.operations.plan import start_forecaster
from kubedial.operations.remove_agents import OnProgress, remove_agents
from kubedial.operations.snapshot import START_CONTROLLER

Follow = Callable[[list[KubeletProfile]], bool]
"""Waits for the profiles' rollouts to end, and returns whether they all succeeded."""


class Uninstallation:
    """One run of `uninstall`. Only `run` changes anything."""

    def __init__(
        self, client: Client, names: Sequence[str], on_note: OnProgress, *, keep: bool, force: bool
    ) -> None:
        """Read the fleet and raise if it is not ready. Without `names`, everything is removed."""
        self._client, self._keep, self._force = client, keep, force
        self._fleet = fleet = snapshot.read_fleet(client, with_history=not keep)
        self._names = snapshot.choose_nodes(client, fleet, names, "")
        self._leaving = self._find_agents(fleet)
        self._keep_command = "kubedial uninstall --keep-settings"
        self._keep_command += "".join(f" --node {name}" for name in self._names)
        self._check_for_silent_nodes(on_note)
        if not force:
            self._require_reachable()
        reverts = bool(fleet.profiles) and not (keep or names)
        # Whether the controller reverts each profile, at the pace of its rollout.
        self._paced = reverts and not fleet.frozen and snapshot.is_controller_running(client)
        if reverts and not (force or self._paced):
            raise KubedialError(
                "no controller is running to revert the profiles; nothing was changed",
                f"{START_CONTROLLER}\nOr leave each kubelet as it is: {self._keep_command}",
            )

    def preview(self) -> list[Preview]:
        """Return what would change on the kubelets."""
        if self._keep or not (self._paced or any(each.active for each in self._leaving)):
            return []
        names, forecaster = [each.name for each in self._leaving], start_forecaster(self._client)()
        return preview_uninstall(self._fleet, names, forecaster, paced=self._paced)

    def summarize(self) -> Iterator[str]:
        """Yield the lines that the operator confirms."""
        ours = [m.name for m in self._leaving if m.status.active and m.status.active.name != LOCAL]
        yield f"  the agent leaves {format_count(len(self._leaving))}"
        if ours:
            what = "keep their settings" if self._keep else "return to their local configuration"
            yield f"  the kubelets of {format_list(ours)} {what}"
        if not self._names:
            if self._fleet.profiles:
                yield f"  these profiles are deleted: {format_list(sorted(self._fleet.profiles))}"
            yield f"  {remove_objects.WHAT_IS_DELETED}"
        if ours and not self._keep:
            yield f"To leave each kubelet as it is instead: {self._keep_command}"

    def run(self, on_progress: OnProgress, follow: Follow) -> str:
        """Uninstall, and return a sentence on the result."""
        client, names = self._client, self._names
        if names:
            remove_objects.exclude_from_installer(client, names)
        else:
            self._delete_profiles(follow)
            remove_objects.delete_installer(client)
        try:
            leaving = self._find_agents(snapshot.read_fleet(client, with_history=False))
        except NotInstalledError:  # A CRD was being deleted, and only waited for its profiles.
            if names:
                raise
            return remove_leftovers(client, on_progress)
        staying = remove_agents(client, leaving, on_progress, keep=self._keep, force=self._force)
        if not names:
            remove_objects.delete_all(client, on_progress)
        if staying:
            fix = "On each, run: kubedial agent uninstall" + " --keep-settings" * self._keep
            raise KubedialError(f"the agent is still on {', '.join(staying)}", fix)
        return f"kubedial is removed from {format_list(names) or 'the cluster'}."

    def _find_agents(self, fleet: Fleet) -> list[FleetNode]:
        chosen = (fleet.nodes[name] for name in self._names or sorted(fleet.nodes))
        return [each for each in chosen if each.phase is not AssignmentPhase.ABSENT]

    def _check_for_silent_nodes(self, on_note: OnProgress) -> None:
        """Note the nodes that have no agent's status. Raise if the operator named one."""
        chosen = self._names or sorted(self._fleet.nodes)
        nodes = [self._fleet.nodes[name] for name in chosen]
        nodes = [each for each in nodes if self._names or not each.closed_platform]
        if silent := [each.name for each in nodes if not each.status.state]:
            message = f"no agent has answered on {format_list(silent)}"
            fix = "If one is installed there, run on the node: kubedial agent uninstall"
            if self._names:
                raise KubedialError(f"{message}; nothing was changed", fix)
            on_note(f"{message}. {fix}")

    def _require_reachable(self) -> None:
        if self._fleet.frozen:
            raise KubedialError(FLEET_FROZEN.message, "Nothing was changed.")
        stuck = [each.name for each in self._leaving if each.frozen or not each.kube_node.ready]
        if stuck:
            raise KubedialError(
                f"the agent cannot be removed from {format_list(stuck)}: down, frozen or paused",
                "Nothing was changed. Bring those nodes back, or pass --force to skip them.",
            )

    def _delete_profiles(self, follow: Follow) -> None:
        """Delete every profile. What is not reverted here, each agent reverts as it leaves."""
        names = list(self._fleet.profiles)
        reverting = remove_objects.delete_profiles(self._client, names, revert=self._paced)
        if reverting and not follow(reverting):
            if not self._force:
                raise KubedialError(
                    "not every node could revert its settings, so kubedial is still installed",
                    "Fix those nodes and run this again, or pass --keep-settings or --force.",
                )
            remove_objects.delete_profiles(self._client, names, revert=False)


def remove_leftovers(client: Client, on_progress: OnProgress) -> str:
    """Delete kubedial's objects from a cluster without its CRDs, where no agent can be asked."""
    remove_objects.delete_all(client, on_progress)
    return "kubedial's objects are gone. An agent that is still on a node keeps its settings."
