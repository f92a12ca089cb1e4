# Two Nodes as Dynamic Kubelet Configuration left them.
apiVersion: v1
kind: Node
metadata: {name: worker-1}
spec:
  configSource:
    configMap: {namespace: kube-system, name: my-config, kubeletConfigKey: kubelet}
---
apiVersion: v1
kind: Node
metadata: {name: worker-2}
spec:
  configSource:
    configMap: {namespace: kube-system, name: my-config, kubeletConfigKey: kubelet}
