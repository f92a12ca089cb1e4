# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubedial-source-access
  labels:
    app.kubernetes.io/name: kubedial
  annotations:
    helm.sh/resource-policy: keep
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubedial.io
      apiVersions:
      - "*"
      resources:
      - kubeletprofiles
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: has-a-source
    expression: "has(object.spec.configMap)"
  - name: copies-it-anew
    expression: "oldObject == null || object.spec.?configMap != oldObject.spec.?configMap || object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?nodeNames != oldObject.spec.?nodeNames || object.spec.?kubeletVersions != oldObject.spec.?kubeletVersions"
  variables:
  - name: name
    expression: "object.spec.configMap.?perRelease.orValue(false) ? '' : object.spec.configMap.name"
  validations:
  - expression: "authorizer.group('').resource('configmaps').namespace(object.spec.configMap.namespace).name(variables.name).check('get').allowed()"
    messageExpression: "'you may not get ' + (variables.name == '' ? 'every ConfigMap' : 'ConfigMap ' + variables.name) + ' in namespace ' + object.spec.configMap.namespace + ', which this profile would copy to nodes. ' + 'Ask for that right, or use spec.config.'"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubedial-source-access
  labels:
    app.kubernetes.io/name: kubedial
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: kubedial-source-access
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubedial-configz-grants
  labels:
    app.kubernetes.io/name: kubedial
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - "*"
      resources:
      - clusterroles
      - clusterrolebindings
      operations:
      - CREATE
      - UPDATE
      - DELETE
  matchConditions:
  - name: controller
    expression: "request.userInfo.username == 'system:serviceaccount:kubedial-system:kubedial-controller'"
  variables:
  - name: name
    expression: "(object == null ? oldObject : object).metadata.name"
  validations:
  - expression: "variables.name.startsWith('kubedial-configz:') && (object == null || (request.kind.kind == 'ClusterRole' ? !has(object.aggregationRule) && object.rules.all(r, has(r.resourceNames) && r.resources == ['nodes/configz'] && r.resourceNames == [variables.name.substring(17)]) : object.roleRef.name == variables.name && object.subjects.all(s, s.kind == 'User' && s.name == 'system:node:' + variables.name.substring(17))))"
    message: "kubedial's controller may only let a node read its own /configz"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubedial-configz-grants
  labels:
    app.kubernetes.io/name: kubedial
spec:
  policyName: kubedial-configz-grants
  validationActions:
  - Deny
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns
  namespace: kubedial-probes
  labels:
    app.kubernetes.io/name: kubedial
spec:
  podSelector: {}
  policyTypes:
  - Ingress
  - Egress
  egress:
  - ports:
    - protocol: UDP
      port: 53
    - protocol: TCP
      port: 53
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubedial-deletion-notice
  labels:
    app.kubernetes.io/name: kubedial
  annotations:
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubedial.io
      apiVersions:
      - "*"
      resources:
      - kubeletprofiles
      operations:
      - DELETE
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - "*"
      resources:
      - customresourcedefinitions
      operations:
      - DELETE
      resourceNames:
      - kubeletprofiles.kubedial.io
    - apiGroups:
      - ""
      apiVersions:
      - "*"
      resources:
      - namespaces
      operations:
      - DELETE
      resourceNames:
      - kubedial-system
    - apiGroups:
      - apps
      apiVersions:
      - "*"
      resources:
      - deployments
      operations:
      - DELETE
      resourceNames:
      - kubedial-controller
  validations:
  - expression: "request.kind.kind != 'KubeletProfile' || !('kubedial.io/revert' in oldObject.metadata.?finalizers.orValue([]))"
    messageExpression: "'''The deletion goes ahead, and waits until kubedial's controller has taken the values off the nodes. If the controller is gone, start it, or leave the nodes as they are: kubectl patch kp/''' + oldObject.metadata.name + ''' --type=merge -p '{\"metadata\":{\"finalizers\":null}}' '''"
  - expression: "request.kind.kind != 'CustomResourceDefinition'"
    message: "The deletion goes ahead, and the nodes keep their settings. If it hangs, kubedial's controller is gone. To go on: kubectl patch $(kubectl get kp -o name) --type=merge -p '{\"metadata\":{\"finalizers\":null}}'"
  - expression: "request.kind.kind != 'Namespace'"
    message: "The deletion goes ahead, and the nodes keep their agents and settings. Without the controller, deleting a KubeletProfile or its CRD hangs. To go on then: kubectl patch $(kubectl get kp -o name) --type=merge -p '{\"metadata\":{\"finalizers\":null}}'"
  - expression: "request.kind.kind != 'Deployment'"
    message: "The deletion goes ahead, and the nodes keep their agents and settings. To remove the agents too, run: kubedial uninstall --keep-settings. To take the settings off as well, install kubedial again, and run: kubedial uninstall"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubedial-deletion-notice
  labels:
    app.kubernetes.io/name: kubedial
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: kubedial-deletion-notice
  validationActions:
  - Warn
