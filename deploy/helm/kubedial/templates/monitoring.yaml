# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubedial
  namespace: kubedial-system
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubedial
      app.kubernetes.io/component: controller
  podMetricsEndpoints:
  - port: metrics
    honorLabels: true
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kubedial
  namespace: kubedial-system
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
{{- with include `kubedial.rules` . | fromJson }}
spec: {{ toJson . }}
{{- end }}
{{- end }}
