# Close the kubelet to callers without credentials. See docs/tasks/harden-kubelets.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: hardened
spec:
  nodeSelector: {}
  config:
    authentication:
      anonymous: {enabled: false}
      webhook: {enabled: true}
    authorization: {mode: Webhook}
    readOnlyPort: 0
    tlsMinVersion: VersionTLS12
    enableProfilingHandler: false
    enableDebugFlagsHandler: false
  rollout:
    requireApproval: true # Stop after the canary, so that you can check your monitoring.
