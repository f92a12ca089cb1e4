# Take maxPods over from a flag. See docs/tasks/replace-a-flag.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: pod-limit
spec:
  nodeSelector: {}
  config:
    maxPods: 90
  flags:
    remove: [max-pods]
