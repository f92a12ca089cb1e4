# The values that the sweep tries. A switch or gate that is not listed gets the opposite of its
# default. Every other field must be listed.
#
# together  Values that should do no harm, and so may share a profile with those of other fields.
# alone     Values that get a profile to themselves. Being in the wrong list only costs time.
# with      What else the values need to be legal, or to have any effect.
#
# A field may have a list of such entries. cases.py fills in the names that begin with a dollar sign.
# The nodes share the host's memory, so no value may make a kubelet allocate without bound.

# Its verdict takes five minutes, so it goes first.
serverTLSBootstrap: {alone: [true]}

enableServer: {alone: [false]}
staticPodPath: {alone: ["", /etc/kubernetes/no-such-folder]}
podLogsDir: {alone: [/var/log/other-pods]}
syncFrequency: {together: [$YEARS, 1ms]}
fileCheckFrequency: {together: [$YEARS, 1ms]}
httpCheckFrequency: {together: [$YEARS, 1ms]}
staticPodURL: {alone: ["http://127.0.0.1:1/pods"]}
staticPodURLHeader: {together: [{X-Empty: [""]}]}
address: {together: ["::"], alone: [127.0.0.1, 10.199.0.254]}
port: {together: [65535, 1], alone: [10248]}
readOnlyPort: {together: [65534, 2], alone: [10250]}
tlsCertFile:
  - {together: [/var/lib/kubelet/pki/kubelet.crt], with: {tlsPrivateKeyFile: /var/lib/kubelet/pki/kubelet.key}}
  - {alone: [/etc/kubernetes/pki/ca.crt], with: {tlsPrivateKeyFile: /var/lib/kubelet/pki/kubelet.key}}
tlsPrivateKeyFile:
  - {together: [&client /var/lib/kubelet/pki/kubelet-client-current.pem], with: {tlsCertFile: *client}}
  - {alone: [/no/such/key], with: {tlsCertFile: /var/lib/kubelet/pki/kubelet.crt}}
tlsCipherSuites:
  together: [[TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256], [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]]
  alone: [[TLS_RSA_WITH_RC4_128_SHA]]
tlsMinVersion: {together: [VersionTLS13, VersionTLS10]}
rotateCertificates: {together: [false]}
authentication.x509.clientCAFile: {alone: ["", /var/lib/kubelet/pki/kubelet.crt]}
authentication.webhook.cacheTTL: {together: [$YEARS, 1ns]}
authorization.mode: {together: [AlwaysAllow]}
authorization.webhook.cacheAuthorizedTTL: {together: [$YEARS, 1ns]}
authorization.webhook.cacheUnauthorizedTTL: {together: [$YEARS, 1ns]}
registryPullQPS: {together: [$INT32, 1, 0]}
registryBurst: {together: [$INT32, 1]}
imagePullCredentialsVerificationPolicy:
  together: [NeverVerify]
  alone: [AlwaysVerify, NeverVerifyAllowlistedImages]
  with: {featureGates.KubeletEnsureSecretPulledImages: true}
preloadedImagesVerificationAllowlist:
  together: [[localhost/*]]
  with:
    featureGates.KubeletEnsureSecretPulledImages: true
    imagePullCredentialsVerificationPolicy: NeverVerifyAllowlistedImages
eventRecordQPS: {together: [$INT32, 1, 0]}
eventBurst: {together: [$INT32, 1]}
enableDebuggingHandlers: {alone: [false]}
healthzPort: {together: [65533, 3, 0]}
healthzBindAddress: {together: [0.0.0.0, "::1"], alone: [10.199.0.254]}
oomScoreAdj: {together: [1000, 0, -1000]}
clusterDomain: {alone: ["", other.example]}
clusterDNS:
  together: [[10.96.0.11], [10.96.0.10, 10.96.0.11, 10.96.0.97, 10.96.0.98]]
  alone: [[], [10.96.0.99], [10.96.0.97, 10.96.0.98, 10.96.0.99, 10.96.0.10]]
streamingConnectionIdleTimeout: {together: [$YEARS, 1ns]}
nodeStatusUpdateFrequency: {together: [$YEARS], alone: [1ms]}
nodeStatusReportFrequency: {together: [$YEARS, 1ms]}
nodeLeaseDurationSeconds: {together: [1], alone: [$INT32]}
imageMinimumGCAge: {together: [$YEARS, 1ns]}
imageMaximumGCAge: {together: [$YEARS, 2ns], with: {imageMinimumGCAge: 1ns}}
imageGCHighThresholdPercent: {together: [1], with: {imageGCLowThresholdPercent: 0}}
imageGCLowThresholdPercent: {together: [99, 0]}
volumeStatsAggPeriod: {together: [$YEARS, -1s, 1ms]}
kubeletCgroups: {alone: [/kubelet]}
systemCgroups: {alone: [/system], with: {cgroupRoot: /}}
cgroupRoot: {alone: [/system.slice]}
cgroupsPerQOS: {alone: [false], with: {enforceNodeAllocatable: []}}
cgroupDriver: {alone: [systemd]}
cpuManagerPolicy: {alone: [static], with: {reservedSystemCPUs: "0"}}
singleProcessOOMKill: {together: [true], alone: [false]}
cpuManagerPolicyOptions:
  alone: [{full-pcpus-only: "true", strict-cpu-reservation: "true"}]
  with: {cpuManagerPolicy: static, reservedSystemCPUs: "0"}
cpuManagerReconcilePeriod: {together: [$YEARS, 1ms]}
memoryManagerPolicy: {alone: [Static], with: {reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}}
topologyManagerPolicy: {alone: [best-effort, restricted, single-numa-node]}
topologyManagerScope: {alone: [pod]}
topologyManagerPolicyOptions:
  alone: [{max-allowable-numa-nodes: "1024", prefer-closest-numa-nodes: "true"}]
  with: {topologyManagerPolicy: restricted}
qosReserved: {together: [{memory: 0%}, {memory: 100%}], with: {featureGates.QOSReserved: true}}
runtimeRequestTimeout: {together: [$YEARS], alone: [1ms, 20ms]}
hairpinMode: {together: [none, hairpin-veth]}
maxPods: {together: [65535, $ONE_MORE_POD], alone: [1, $PODS, $INT32]}
podCIDR: {alone: [10.244.255.0/30]}
podPidsLimit: {together: [4194304, 0, $INT64], alone: [1, 12]}
resolvConf: {together: ["", /dev/null], alone: [/no/such/file]}
cpuCFSQuotaPeriod: {alone: [1ms, 1s], with: {featureGates.CustomCPUCFSQuotaPeriod: true}}
nodeStatusMaxImages: {together: [$INT32, 0, -1]}
maxOpenFiles: {together: [$INT64], alone: [10, 64]}
contentType: {together: [application/json, application/yaml, application/cbor], alone: [text/plain]}
kubeAPIQPS: [{together: [$INT32, 0]}, {alone: [1], with: {kubeAPIBurst: 1}}]
kubeAPIBurst: {together: [$INT32, 1]}
serializeImagePulls: {together: [false]}
maxParallelImagePulls: {together: [1000000, 1], with: {serializeImagePulls: false}}
evictionHard:
  together: [{memory.available: 0%}, {memory.available: 100%}, {memory.available: "1", pid.available: "1"}]
  alone:
    - {memory.available: 99.9%}
    - {memory.available: $NEARLY_ALL_MEMORY}
    - {allocatableMemory.available: 1Pi}
    - {nodefs.available: 99.999%}
    - {nodefs.inodesFree: 99.999%}
    - {imagefs.available: 1Pi}
    - {imagefs.inodesFree: 1P}
    - {containerfs.available: 99.999%}
    - {containerfs.inodesFree: 99.999%}
    - {pid.available: 99.999%}
evictionSoft:
  - {together: [{memory.available: "1"}], with: {evictionSoftGracePeriod: {memory.available: 0s}}}
  - {alone: [{memory.available: 99.9%}], with: {evictionSoftGracePeriod: {memory.available: 0s}}}
  - {alone: [{allocatableMemory.available: 1Pi}], with: {evictionSoftGracePeriod: {allocatableMemory.available: 0s}}}
  - {alone: [{nodefs.available: 1Pi}], with: {evictionSoftGracePeriod: {nodefs.available: 0s}}}
  - {alone: [{pid.available: 99.999%}], with: {evictionSoftGracePeriod: {pid.available: 0s}}}
evictionSoftGracePeriod:
  # Nothing is evicted for years, but the node is under pressure at once and admits no pod.
  - {alone: [{nodefs.available: $YEARS}], with: {evictionSoft: {nodefs.available: 1Pi}}}
  - {together: [{memory.available: $YEARS}], with: {evictionSoft: {memory.available: "1"}}}
evictionPressureTransitionPeriod: {together: [$YEARS, 1ns]}
evictionMaxPodGracePeriod: {together: [$INT32, -1]}
evictionMinimumReclaim: {together: [{memory.available: 1Pi}, {nodefs.available: 100%}]}
mergeDefaultEvictionSettings: {alone: [true]}
podsPerCore: {together: [1000000, $INT32], alone: [1]}
protectKernelDefaults: {alone: [true]}
iptablesMasqueradeBit: {together: [31, 0]}
iptablesDropBit: {together: [0, 31]}
failSwapOn: {together: [true]}
memorySwap.swapBehavior: {together: [NoSwap], alone: [LimitedSwap]}
containerLogMaxSize: [{together: [1024Gi, "0"]}, {alone: ["1"], with: {containerLogMonitorInterval: 3s}}]
containerLogMaxFiles: {together: [$INT32, 2]}
containerLogMaxWorkers: {together: [10000]}
containerLogMonitorInterval: {together: [$YEARS, 3s]}
configMapAndSecretChangeDetectionStrategy: {together: [Get, Cache]}
systemReserved:
  together:
    - {cpu: "0", memory: "0", pid: "0"}
    - {cpu: $NEARLY_ALL_CPU, memory: $NEARLY_ALL_MEMORY, pid: $NEARLY_ALL_PIDS}
  alone:
    - {cpu: $ALL_CPU}
    - {memory: $ALL_MEMORY}
    - {ephemeral-storage: 1Pi}
    - {pid: $ALL_PIDS}
    - {pid: $ALL_BUT_20_PIDS}
kubeReserved:
  together:
    - {cpu: $NEARLY_ALL_CPU, memory: $NEARLY_ALL_MEMORY, pid: $NEARLY_ALL_PIDS}
    - {cpu: "0", memory: "0", pid: "0"}
  alone: [{cpu: $ALL_CPU}, {memory: $ALL_MEMORY}, {ephemeral-storage: 1Pi}, {pid: $ALL_BUT_20_PIDS}]
reservedSystemCPUs: {alone: ["0", 0-4095]}
showHiddenMetricsForVersion: {together: ["1.33"]}
systemReservedCgroup:
  - {together: [/system.slice]}
  - {alone: [/no-such.slice], with: {enforceNodeAllocatable: [pods, system-reserved], systemReserved: {memory: 4Gi}}}
kubeReservedCgroup:
  - {together: [/system.slice/kubelet.service]}
  - {alone: [/kubepods], with: {enforceNodeAllocatable: [pods, kube-reserved], kubeReserved: {memory: 1Mi}}}
enforceNodeAllocatable:
  - {together: [[], [none]]}
  - {alone: [[pods, system-reserved]], with: {systemReservedCgroup: /system.slice, systemReserved: {memory: 60Mi}}}
  - {alone: [[pods, system-reserved]], with: {systemReservedCgroup: /system.slice, systemReserved: {pid: "20"}}}
  - {alone: [[pods, kube-reserved]], with: {kubeReservedCgroup: /system.slice/containerd.service, kubeReserved: {memory: 1Mi}}}
  - {alone: [[pods, system-reserved-compressible]], with: {systemReservedCgroup: /system.slice, systemReserved: {cpu: 1m}}}
allowedUnsafeSysctls: {together: [[net.*, kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.*]], alone: [[]]}
volumePluginDir: {alone: [/no/such/folder]}
providerID: {alone: ["other://node"]}
logging.format: {together: [json]}
logging.flushFrequency: {together: [$YEARS, 1ms]}
logging.verbosity: {alone: [$INT32]}
logging.vmodule: {together: [[{filePattern: "*", verbosity: $INT32}]], with: {logging.format: text}}
logging.options.text.splitStream: {alone: [true], with: &alpha-logging {featureGates.LoggingAlphaOptions: true}}
logging.options.text.infoBufferSize: {together: [64Mi, "1"], with: *alpha-logging}
logging.options.json.splitStream: {alone: [true], with: &json-logging {logging.format: json, <<: *alpha-logging}}
logging.options.json.infoBufferSize: {together: [64Mi, "1"], with: *json-logging}
enableSystemLogQuery: {together: [true], with: {featureGates.NodeLogQuery: true, enableSystemLogHandler: true}}
shutdownGracePeriod: {together: [$YEARS, 1s]}
shutdownGracePeriodCriticalPods: {together: [$YEARS], with: {shutdownGracePeriod: $YEARS}}
shutdownGracePeriodByPodPriority:
  together: [[{priority: -2147483648, shutdownGracePeriodSeconds: 0}, {priority: $INT32, shutdownGracePeriodSeconds: $INT32}]]
  with: {shutdownGracePeriod: 0s}
crashLoopBackOff.maxContainerRestartPeriod: {together: [300s, 1s], with: {featureGates.KubeletCrashLoopBackOffMax: true}}
reservedMemory: {alone: [[{numaNode: 0, limits: {memory: 1Pi}}], [{numaNode: 1023, limits: {memory: "1"}}]]}
memoryThrottlingFactor: {together: [1.0, 0.000001], with: {featureGates.MemoryQoS: true}}
registerWithTaints:
  together: [[{key: example.com/sweep, value: all, effect: NoExecute}]]
  alone: [[{key: example.com/sweep, effect: NoExecute, timeAdded: "2000-01-01T00:00:00Z"}]]
tracing.endpoint: {together: ["127.0.0.1:1"]}
tracing.samplingRatePerMillion: {together: [1000000, 0], with: {tracing.endpoint: "127.0.0.1:1"}}
containerRuntimeEndpoint: {alone: ["unix:///run/no-such.sock", "unix:///var/run/containerd/containerd.sock"]}
imageServiceEndpoint: {together: ["unix:///run/containerd/containerd.sock"], alone: ["unix:///run/no-such.sock"]}
failCgroupV1: {alone: [true]}
userNamespaces.idsPerPod: {alone: [65536, 4294901760]}

featureGates.AllAlpha: {alone: [true]}
featureGates.AllBeta: {alone: [true, false]}
featureGates.EventedPLEG: {alone: [true]}
featureGates.InPlacePodVerticalScaling: {alone: [false]}
featureGates.PodLevelResources: {alone: [false]}
