"""Builds the specs of kubedial's ValidatingAdmissionPolicies."""

from typing import Any

from kubedial.api.install import rbac
from kubedial.api.meta import GROUP, NAMESPACE
from kubedial.api.profile import FINALIZER, PROFILES, format_unblock_command


def check_source_access() -> dict[str, Any]:
    """Return a policy that lets a profile name a ConfigMap only if its author may read that.

    The controller reads it with its own rights, and copies every key to the selected nodes.
    """
    source = "object.spec.configMap"
    # Pointing someone else's profile at one's own node is also a way to read the ConfigMap.
    keys = ("configMap", "nodeSelector", "nodeNames", "kubeletVersions")
    edited = (f"object.spec.?{key} != oldObject.spec.?{key}" for key in keys)
    # Without a name, the authorizer is asked about every ConfigMap of the namespace.
    name = f"{source}.?perRelease.orValue(false) ? '' : {source}.name"
    allowed = (
        "authorizer.group('').resource('configmaps')"
        f".namespace({source}.namespace).name(variables.name).check('get').allowed()"
    )
    message = (
        "'you may not get ' + (variables.name == '' ? 'every ConfigMap' : 'ConfigMap ' + "
        f"variables.name) + ' in namespace ' + {source}.namespace + "
        "', which this profile would copy to nodes. ' + 'Ask for that right, or use spec.config.'"
    )
    return {
        "matchConstraints": {"resourceRules": [_match("CREATE UPDATE", GROUP, PROFILES.plural)]},
        "matchConditions": [
            {"name": "has-a-source", "expression": f"has({source})"},
            {"name": "copies-it-anew", "expression": " || ".join(("oldObject == null", *edited))},
        ],
        "variables": [{"name": "name", "expression": name}],
        "validations": [
            {"expression": allowed, "messageExpression": message, "reason": "Forbidden"}
        ],
    }


def limit_configz_grants() -> dict[str, Any]:
    """Return a policy that limits the controller's ClusterRoles to /configz. RBAC cannot."""
    node = f"variables.name.substring({len(rbac.GRANT_PREFIX)})"
    role = (
        "!has(object.aggregationRule) && object.rules.all(r, has(r.resourceNames) && "
        f"r.resources == ['nodes/configz'] && r.resourceNames == [{node}])"
    )
    binding = (
        "object.roleRef.name == variables.name && object.subjects.all("
        f"s, s.kind == 'User' && s.name == '{rbac.NODE_USER_PREFIX}' + {node})"
    )
    plurals = (rbac.CLUSTER_ROLES.plural, rbac.CLUSTER_ROLE_BINDINGS.plural)
    account = f"system:serviceaccount:{NAMESPACE}:{rbac.CONTROLLER}"
    controller = f"request.userInfo.username == '{account}'"
    allowed = (
        f"variables.name.startsWith('{rbac.GRANT_PREFIX}') && (object == null || "
        f"(request.kind.kind == '{rbac.CLUSTER_ROLES.kind}' ? {role} : {binding}))"
    )
    message = "kubedial's controller may only let a node read its own /configz"
    name = "(object == null ? oldObject : object).metadata.name"
    rule = _match("CREATE UPDATE DELETE", rbac.RBAC_GROUP, *plurals)
    return {
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "controller", "expression": controller}],
        "variables": [{"name": "name", "expression": name}],
        "validations": [{"expression": allowed, "message": message}],
    }


def warn_of_deletion() -> dict[str, Any]:
    """Return a policy that warns whoever deletes something that may wait for the controller.

    Admission cannot tell whether a controller runs, so every such deletion gets the warning.
    """
    one = format_unblock_command("kp/NAME")
    every = format_unblock_command("$(kubectl get kp -o name)")
    before, _, after = (
        "The deletion goes ahead, and waits until kubedial's controller has taken the values off "
        f"the nodes. If the controller is gone, start it, or leave the nodes as they are: {one}"
    ).partition("NAME")
    has_finalizer = f"'{FINALIZER}' in oldObject.metadata.?finalizers.orValue([])"
    crd = (
        "The deletion goes ahead, and the nodes keep their settings. If it hangs, kubedial's "
        f"controller is gone. To go on: {every}"
    )
    namespace = (
        "The deletion goes ahead, and the nodes keep their agents and settings. Without the "
        f"controller, deleting a KubeletProfile or its CRD hangs. To go on then: {every}"
    )
    controller = (
        "The deletion goes ahead, and the nodes keep their agents and settings. To remove the "
        "agents too, run: kubedial uninstall --keep-settings. To take the settings off as well, "
        "install kubedial again, and run: kubedial uninstall"
    )
    crds = _match("DELETE", "apiextensions.k8s.io", "customresourcedefinitions")
    rules = [
        _match("DELETE", GROUP, PROFILES.plural),
        crds | {"resourceNames": [rbac.PROFILE_CRD]},
        _match("DELETE", "", "namespaces") | {"resourceNames": [NAMESPACE]},
        # Helm prints no notes at an uninstall, but it does print the API server's warnings.
        _match("DELETE", "apps", "deployments") | {"resourceNames": [rbac.CONTROLLER]},
    ]
    return {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": rules},
        "validations": [
            {
                "expression": f"request.kind.kind != '{PROFILES.kind}' || !({has_finalizer})",
                "messageExpression": f"'''{before}''' + oldObject.metadata.name + '''{after} '''",
            },
            {"expression": "request.kind.kind != 'CustomResourceDefinition'", "message": crd},
            {"expression": "request.kind.kind != 'Namespace'", "message": namespace},
            {"expression": "request.kind.kind != 'Deployment'", "message": controller},
        ],
    }


def _match(operations: str, group: str, *plurals: str) -> dict[str, Any]:
    rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [*plurals]}
    return rule | {"operations": operations.split()}
