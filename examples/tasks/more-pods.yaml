# Let the nodes of one pool run more pods. See docs/tasks/raise-max-pods.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: more-pods
spec:
  nodeSelector:
    matchLabels: {pool: dense}
  config:
    maxPods: 200
