# What one pool gets on top of base.yaml. The higher priority wins.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: builders
spec:
  nodeSelector:
    matchLabels: {pool: builders}
  priority: 10
  config:
    containerLogMaxSize: 200Mi
