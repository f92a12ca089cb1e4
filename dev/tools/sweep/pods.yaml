# The pods of one sweep node, in a namespace of the node's name. pods.py fills in NODE and IMAGE.
apiVersion: v1
kind: Namespace
metadata: {name: $NODE}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: data}
data: {word: plain}
---
apiVersion: v1
kind: Secret
metadata: {name: data}
stringData: {word: hidden}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NODE}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Mi}
  hostPath: {path: /var/tmp/claimed, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: $NODE}
---
apiVersion: v1
kind: Pod
metadata: {name: guaranteed}
spec:
  nodeName: $NODE
  securityContext: {seccompProfile: {type: RuntimeDefault}, runAsUser: 1000, fsGroup: 1000}
  containers:
    - name: main
      image: $IMAGE
      command: [httpd, -f, -p, "8080", -h, /etc]
      resources: {limits: {cpu: 200m, memory: 48Mi}}
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 2, failureThreshold: 60}
      readinessProbe: {httpGet: {port: 8080, path: /hostname}, periodSeconds: 5, timeoutSeconds: 10}
      livenessProbe: {exec: {command: ["true"]}, periodSeconds: 10, timeoutSeconds: 20, failureThreshold: 2}
      lifecycle: {preStop: {sleep: {seconds: 1}}}
---
apiVersion: v1
kind: Pod
metadata: {name: burstable}
spec:
  nodeName: $NODE
  initContainers:
    - {name: init, image: $IMAGE, command: ["true"]}
    - {name: sidecar, image: $IMAGE, restartPolicy: Always}
  containers:
    - name: main
      image: $IMAGE
      resources: {requests: {cpu: 10m, memory: 16Mi, ephemeral-storage: 1Mi}, limits: {memory: 64Mi}}
      env: [{name: WORD, valueFrom: {secretKeyRef: {name: data, key: word}}}]
      volumeMounts:
        - {name: config, mountPath: /word, subPath: word}
        - {name: secret, mountPath: /secret}
        - {name: memory, mountPath: /memory}
        - {name: labels, mountPath: /labels}
        - {name: host, mountPath: /host, readOnly: true, recursiveReadOnly: IfPossible}
        - {name: claim, mountPath: /claim}
  volumes:
    - {name: config, configMap: {name: data}}
    - {name: secret, secret: {secretName: data}}
    - {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
    - {name: labels, downwardAPI: {items: [{path: all, fieldRef: {fieldPath: metadata.labels}}]}}
    - {name: host, hostPath: {path: /var/tmp}}
    - {name: claim, persistentVolumeClaim: {claimName: data}}
---
apiVersion: v1
kind: Pod
metadata: {name: best-effort}
spec:
  nodeName: $NODE
  restartPolicy: Never
  containers:
    - name: main
      image: $IMAGE
      # Sixteen processes, and it dies if it cannot start one more.
      command: [sh, -ec, "for n in $(seq 14); do sleep 1000000 & done; while :; do date; /bin/sleep 2; done"]
---
apiVersion: v1
kind: Pod
metadata: {name: sysctls}
spec:
  nodeName: $NODE
  securityContext:
    sysctls:
      - {name: net.ipv4.tcp_keepalive_time, value: "600"}
      - {name: net.core.somaxconn, value: "1024"}
  containers: [{name: main, image: $IMAGE}]
---
apiVersion: v1
kind: Pod
metadata: {name: pod-level}
spec:
  nodeName: $NODE
  resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 500m, memory: 64Mi}}
  containers: [{name: main, image: $IMAGE}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: host-network}
spec:
  selector: {matchLabels: {app: host-network}}
  template:
    metadata: {labels: {app: host-network}}
    spec:
      nodeSelector: {kubernetes.io/hostname: $NODE}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers: [{name: main, image: $IMAGE, ports: [{containerPort: 9100}]}]
