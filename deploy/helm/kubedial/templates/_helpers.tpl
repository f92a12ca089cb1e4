{{- define "kubedial.image" -}}
{{- $fix := "kubedial needs an image. Build one with `make image`, push it, and pass --set image.repository=HOST/NAME" -}}
{{ required $fix .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes a list of arguments. Kubernetes would expand $(NAME) in one, so each $ is doubled. */}}
{{- define "kubedial.args" -}}
{{ toJson . | replace "$" "$$" }}
{{- end }}

{{- define "kubedial.agentsArgs" -}}
{{- $args := prepend .Values.agents.options "--no-restart" }}
{{- range .Values.agents.policy.allow }}{{ $args = append $args (print "--allow=" .) }}{{ end }}
{{- range .Values.agents.policy.deny }}{{ $args = append $args (print "--deny=" .) }}{{ end }}
{{- include "kubedial.args" $args }}
{{- end }}

{{- define "kubedial.controllerArgs" -}}
{{- $controller := .Values.controller }}
{{- $args := list "--metrics-address=:10262" }}
{{- range $controller.sourceNamespaces }}
  {{- $args = append $args (print "--source-namespace=" .) }}
{{- end }}
{{- with $controller.prometheus.url }}
  {{- $args = append $args (print "--prometheus-url=" .) }}
{{- end }}
{{- range $name, $_ := include "kubedial.secrets" . | fromJson }}
  {{- $args = append $args (printf "--prometheus-%s-file=/etc/kubedial/prometheus/%s" $name $name) }}
{{- end }}
{{- include "kubedial.args" (concat $args $controller.options) }}
{{- end }}

{{/* Returns NAME/KEY for each of ca, headers and token that is given. */}}
{{- define "kubedial.secrets" -}}
{{- $prometheus := .Values.controller.prometheus }}
{{- $secrets := dict }}
{{- range $name := list "ca" "headers" "token" }}
  {{- with get $prometheus (print $name "Secret") }}
    {{- $_ := required "a secret for Prometheus has no address. Set controller.prometheus.url" $prometheus.url }}
    {{- $_ := set $secrets $name . }}
  {{- end }}
{{- end }}
{{- toJson $secrets }}
{{- end }}

{{- define "kubedial.volumes" -}}
{{- with include "kubedial.secrets" . | fromJson }}
- name: prometheus
  projected:
    sources:
      {{- range $name, $secret := . }}
      - secret:
          name: {{ dir $secret | toJson }}
          items: [{key: {{ base $secret | toJson }}, path: {{ $name }}}]
          optional: true
      {{- end }}
{{- end }}
{{- end }}

{{- define "kubedial.volumeMounts" -}}
{{- if include "kubedial.secrets" . | fromJson }}
- {name: prometheus, mountPath: /etc/kubedial/prometheus, readOnly: true}
{{- end }}
{{- end }}

{{- define "kubedial.rules" -}}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- with $url := trimSuffix "/" .Values.monitoring.docsUrl }}
  {{- range (first $rules.groups).rules }}
    {{- $_ := set .annotations "runbook_url" (print $url "/" .annotations.runbook) }}
  {{- end }}
{{- end }}
{{- toJson $rules }}
{{- end }}
