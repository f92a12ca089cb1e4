"""The API server's check that a profile's author may read the ConfigMap that it names.

The controller reads it with its own rights, and copies every key to the nodes that are selected.
"""

from typing import Any

from kubedial.api.meta import GROUP
from kubedial.api.profile import PROFILES

SOURCE_ACCESS = "kubedial-source-access"

# Pointing someone else's profile at a node of one's own is a way to read, too.
_WHO_GETS_WHAT = ("configMap", "nodeSelector", "nodeNames", "kubeletVersions")
_SOURCE = "object.spec.configMap"


def source_access_spec() -> dict[str, Any]:
    """Of a ValidatingAdmissionPolicy."""
    edited = (f"object.spec.?{key} != oldObject.spec.?{key}" for key in _WHO_GETS_WHAT)
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": [PROFILES.plural],
        "operations": ["CREATE", "UPDATE"],
    }
    return {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [
            {"name": "has-a-source", "expression": f"has({_SOURCE})"},
            {"name": "copies-it-anew", "expression": " || ".join(("oldObject == null", *edited))},
        ],
        "variables": [
            # Without a name, the question is about every ConfigMap of the namespace.
            {
                "name": "name",
                "expression": f"{_SOURCE}.?perRelease.orValue(false) ? '' : {_SOURCE}.name",
            },
        ],
        "validations": [
            {
                "expression": "authorizer.group('').resource('configmaps')"
                f".namespace({_SOURCE}.namespace).name(variables.name).check('get').allowed()",
                "messageExpression": "'you may not get ' + (variables.name == '' ? "
                "'every ConfigMap' : 'ConfigMap ' + variables.name) + "
                f"' in namespace ' + {_SOURCE}.namespace + "
                "', which this profile would copy to nodes. '"
                " + 'Ask for that right, or use spec.config.'",
                "reason": "Forbidden",
            }
        ],
    }
