# One mistake that stops the kubelet, and two that it passes over in silence.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
maxPod: 120
evictionHard:
  memory.available: 500MB
