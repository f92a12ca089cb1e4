# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
{{- if .Values.agents.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubedial-installer
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubedial
      app.kubernetes.io/component: installer
  updateStrategy:
    rollingUpdate:
      maxUnavailable: "10%"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubedial
        app.kubernetes.io/component: installer
    spec:
      automountServiceAccountToken: false
      hostPID: true
      hostNetwork: true
      {{- with .Values.agents.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubedial.io/agent
                operator: NotIn
                values:
                - "false"
              - key: kubernetes.io/os
                operator: NotIn
                values:
                - windows
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - auto
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: node.openshift.io/os_id
                operator: DoesNotExist
              - key: microk8s.io/cluster
                operator: DoesNotExist
      {{- with .Values.agents.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      initContainers:
      - name: install
        {{- with include `kubedial.image` . }}
        image: {{ toJson . }}
        {{- end }}
        command:
        - kubedial
        - agent
        - install
        - "--from-pod"
        {{- with include `kubedial.agentsArgs` . | fromYamlArray }}
        args: {{ toJson . }}
        {{- end }}
        env:
        - name: POD_UID
          valueFrom:
            fieldRef:
              fieldPath: metadata.uid
        {{- with .Values.agents.resources }}
        resources: {{ toJson . }}
        {{- end }}
        securityContext:
          privileged: true
          runAsUser: 0
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
      containers:
      - name: idle
        {{- with include `kubedial.image` . }}
        image: {{ toJson . }}
        {{- end }}
        command:
        - python3
        - "-I"
        - "-S"
        - "-c"
        - "import signal; signal.pause()"
        resources:
          requests:
            memory: "16Mi"
          limits:
            memory: "32Mi"
        securityContext:
          runAsNonRoot: true
          runAsUser: 64917
          seccompProfile:
            type: RuntimeDefault
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
{{- end }}
