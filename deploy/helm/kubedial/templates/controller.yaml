# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: kubedial-controller
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
spec:
  hard:
    pods: "20"
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - system-cluster-critical
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubedial-controller
  namespace: kubedial-system
  labels:
    app.kubernetes.io/name: kubedial
spec:
  {{- with .Values.controller.replicas }}
  replicas: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: kubedial
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubedial
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: kubedial-controller
      priorityClassName: system-cluster-critical
      {{- with .Values.controller.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.controller.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: kubedial
                  app.kubernetes.io/component: controller
      containers:
      - name: controller
        {{- with include `kubedial.image` . }}
        image: {{ toJson . }}
        {{- end }}
        command:
        - kubedial
        - controller
        {{- with include `kubedial.controllerArgs` . | fromYamlArray }}
        args: {{ toJson . }}
        {{- end }}
        ports:
        - name: metrics
          containerPort: 10262
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
        {{- with .Values.controller.resources }}
        resources: {{ toJson . }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
        {{- with include `kubedial.volumeMounts` . | fromYamlArray }}
        volumeMounts: {{ toJson . }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with include `kubedial.volumes` . | fromYamlArray }}
      volumes: {{ toJson . }}
      {{- end }}
