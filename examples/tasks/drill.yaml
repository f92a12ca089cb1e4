# A harmless change to practise with. See docs/tasks/stuck-rollout.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: drill
spec:
  nodeSelector:
    matchLabels: {drill: "true"}
  config:
    containerLogMaxFiles: 6
  rollout:
    soak: 3s # Short, because this is practice. The default is 10m.
