image:
  # Your image of kubedial, such as registry.example/kubedial. `make image` builds it.
  repository: ""
  # The default is the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: ""

# Secrets in the namespace kubedial-system, as [{name: NAME}].
imagePullSecrets: []

controller:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
    - {key: startup-taint.cluster-autoscaler.kubernetes.io/kubedial, operator: Exists}
  # Profiles may use the ConfigMaps here too, besides those in kube-system and kubedial-system.
  sourceNamespaces: []
  # The Prometheus that answers the profiles' checks. Each secret is NAME/KEY, in kubedial-system.
  prometheus:
    url: ""
    tokenSecret: ""
    caSecret: ""
    headersSecret: ""
  # More options for `kubedial controller`, such as --log-format=json.
  options: []

# A privileged DaemonSet installs the agent on each node's host.
agents:
  enabled: true
  # What profiles may change beyond the default, and what they may not change at all.
  # A policy file that was written by hand on a node wins over this.
  policy:
    allow: []
    deny: []
  # More options for `kubedial agent install`, such as --on-drift=report.
  options: []
  # These are the installer's. The agent itself runs outside any pod.
  resources:
    requests: {memory: 16Mi}
    limits: {memory: 512Mi}
  # A node that stops matching keeps its agent. `kubedial uninstall --node NAME` removes that.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  prometheusRule: false
  # The labels by which your Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
  # Where kubedial's repository can be read. Each alert's runbook_url is a page under this address.
  docsUrl: ""
