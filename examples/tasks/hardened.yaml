# What `kubedial recommend --harden` prints for kubeadm's nodes. See docs/tasks/harden-kubelets.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: recommended-hardening
spec:
  nodeSelector: {}
  priority: 10
  config:
    podPidsLimit: 8192
    seccompDefault: true
    tlsCipherSuites:
      - TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
      - TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
      - TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
      - TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
      - TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305
      - TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305
  rollout:
    requireApproval: true
