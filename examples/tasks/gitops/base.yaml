# What every node gets. See docs/tasks/gitops.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: base
spec:
  nodeSelector: {}
  config:
    containerLogMaxSize: 50Mi
