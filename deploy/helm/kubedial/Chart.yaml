# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: v2
name: kubedial
description: "Change kubelet configuration on live nodes safely, and see where every value came from."
type: application
version: "0.1.0"
appVersion: "0.1.0"
keywords:
- kubernetes
- kubelet
- configuration
- rollout
- kubectl-plugin
