# More pods on every node. One node tries it first, and the others follow after its soak.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: dense
spec:
  nodeSelector: {}
  config:
    maxPods: 150
  rollout:
    canary: 1
    maxUnavailable: 2
    soak: 3s # For a demonstration. The default is 10m.
