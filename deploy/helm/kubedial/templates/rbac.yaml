# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubedial-controller
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubedial-controller
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - kubedial.io
  resources:
  - kubeletprofiles
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - kubedial.io
  resources:
  - kubeletprofiles/status
  verbs:
  - patch
- apiGroups:
  - kubedial.io
  resources:
  - nodekubeletconfigs
  - nodekubeletreports
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - kubedial.io
  resources:
  - nodekubeletconfigs/status
  - nodekubeletreports/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - nodes/configz
  verbs:
  - get
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - clusterrolebindings
  verbs:
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - namespaces
  resourceNames:
  - kubedial-system
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  resourceNames:
  - kubeletprofiles.kubedial.io
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubedial-controller
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubedial-controller
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubedial-controller
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - controllerrevisions
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - kubedial-controller
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubedial-controller
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubedial-controller
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubedial-sources
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubedial-sources
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubedial-sources
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubedial-sources
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubedial-sources
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubedial-sources
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubedial-controller
  namespace: kubedial-probes
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubedial-controller
  namespace: kubedial-probes
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubedial-controller
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
{{- range without (uniq .Values.controller.sourceNamespaces) "kube-system" "kubedial-system" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubedial-sources
  {{- with . }}
  namespace: {{ toJson . }}
  {{- end }}
  labels:
    app.kubernetes.io/name: kubedial
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubedial-sources
  {{- with . }}
  namespace: {{ toJson . }}
  {{- end }}
  labels:
    app.kubernetes.io/name: kubedial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubedial-sources
subjects:
- kind: ServiceAccount
  name: kubedial-controller
  namespace: kubedial-system
{{- end }}
