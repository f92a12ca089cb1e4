# The controller and the agents. Set your image in an overlay: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubedial.yaml]
