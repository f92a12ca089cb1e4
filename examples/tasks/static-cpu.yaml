# Give Guaranteed pods CPUs of their own. See docs/tasks/static-cpu-manager.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: static-cpu
spec:
  nodeSelector:
    matchLabels: {cpu-manager: static}
  config:
    cpuManagerPolicy: static
    reservedSystemCPUs: "0" # The static policy does not start without a CPU reservation.
  rollout:
    drain: {} # The policy can change only on an empty node.
