"""The ControllerRevisions in which each profile's past content is kept."""

from kubedial.api.install.rbac import MANAGED
from kubedial.api.meta import NAMESPACE, Object, ObjectMeta, Resource
from kubedial.api.nodeconfig import Revision

# Both names are limited to 253 characters, so the profile's is cut. The digest covers all of it.
_NAME_PREFIX_LENGTH = 200


class StoredRevision(Object, frozen=True, kw_only=True):
    revision: int
    """Its place in the profile's history, counting from 1."""
    data: Revision

    @classmethod
    def of(cls, revision: Revision, number: int) -> "StoredRevision":
        # It has no owner, because a retained revision has to outlive its profile.
        name = f"{revision.profile[:_NAME_PREFIX_LENGTH].rstrip('.-')}-{revision.revision}"
        return cls(metadata=ObjectMeta(name=name, labels=MANAGED), revision=number, data=revision)


REVISIONS = Resource(
    "apps/v1", "ControllerRevision", "controllerrevisions", StoredRevision, NAMESPACE
)
