"""One look at the cluster, for the commands that read it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from kubedial.api.core import LEASES, NAMESPACES, NODES, Lease
from kubedial.api.history import REVISIONS
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import CAP_ANNOTATION, PROFILES, KubeletProfile
from kubedial.api.rbac import CONTROLLER, MANAGED_SELECTOR
from kubedial.engine.diagnoses import nearest
from kubedial.errors import KubedialError
from kubedial.fleet.members import Fleet, is_frozen, member_of
from kubedial.kube.client import Client
from kubedial.kube.election import is_held

NO_CONTROLLER = "no controller is running, so nothing is rolled out"
START_CONTROLLER = "Start one with `kubedial controller`, or deploy it: kubedial manifests --help"


def read_fleet(client: Client, *, with_history: bool) -> Fleet:
    # First and alone, so that missing CRDs or credentials are what the operator hears of.
    profiles = client.list(PROFILES).items
    with ThreadPoolExecutor() as pool:
        nodes = pool.submit(client.list, NODES)
        listing = pool.submit(client.list, NODE_CONFIGS)
        namespace = client.find(NAMESPACES, NAMESPACE)
        stored = (
            client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items if with_history else []
        )
    configs = {each.metadata.name: each for each in listing.result().items}
    members = (member_of(node, configs.get(node.metadata.name)) for node in nodes.result().items)
    settings = namespace.metadata.annotations if namespace else {}
    return Fleet(
        now=datetime.now(UTC),
        members={member.name: member for member in members},
        profiles={profile.metadata.name: profile for profile in profiles},
        history={(each.data.profile, each.data.revision): each.data for each in stored},
        frozen=is_frozen(settings),
        cap=settings.get(CAP_ANNOTATION, ""),
    )


def read_profile(client: Client, name: str) -> KubeletProfile:
    if name and (profile := client.find(PROFILES, name)):
        return profile
    near = nearest(name, (each.metadata.name for each in client.list(PROFILES).items))
    fix = f"Did you mean {near}?" if near else "`kubedial status` lists the profiles."
    raise KubedialError(f"there is no profile {name!r}", fix)


def no_such_node(name: str) -> KubedialError:
    return KubedialError(f"there is no node {name!r}", "`kubectl get nodes` lists them.")


def read_lease(client: Client) -> Lease | None:
    return client.find(LEASES.within(NAMESPACE), CONTROLLER)


def controller_is_running(client: Client) -> bool:
    return is_held(read_lease(client), datetime.now(UTC))
