# A setting that only upgraded nodes get. See docs/tasks/upgrade-kubernetes.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: after-upgrade
spec:
  nodeSelector: {}
  kubeletVersions: ">=1.34"
  config:
    imageMaximumGCAge: 168h
