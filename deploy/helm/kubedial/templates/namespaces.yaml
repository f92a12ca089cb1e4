# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: v1
kind: Namespace
metadata:
  name: kubedial-probes
  labels:
    app.kubernetes.io/name: kubedial
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    helm.sh/resource-policy: keep
{{- if ne .Release.Namespace "kubedial-system" }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
    {{- with ternary `privileged` `restricted` .Values.agents.enabled }}
    pod-security.kubernetes.io/enforce: {{ toJson . }}
    {{- end }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
