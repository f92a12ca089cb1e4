"""Values for generated cases. Most are valid, so that the kubelet gets far enough to show them."""

from typing import Any

from kubedial.engine.fieldpaths import format_path
from kubedial.engine.schema import Field

_BY_KIND: dict[str, list[Any]] = {
    "bool": [True, False],
    "string": ["one", "/two", "../three/"],
    "int32": [7, 19],
    "uint32": [2, 3],
    "int64": [4096, 2**40, -5],
    "float64": [0.5, 1],
    "duration": ["90s", "1h0.5m", "3500ms"],
    "duration-or-int": ["7s", 2_000_000_000],
    "quantity": ["1024Ki", 4096, "0.5M"],
    "list": [["a", "b"], ["c"]],
    "map": [{"cpu": "100m", "memory": "1Gi"}, {"cpu": "1", "pid": "100"}],
}
_ADDRESSES = ["127.0.0.2", "::1"]
_THRESHOLDS = [{"memory.available": "1Gi", "pid.available": "5%"}, {"nodefs.available": "7%"}]

_BY_FIELD: dict[str, list[Any]] = {
    "address": _ADDRESSES,
    "authorization.mode": ["AlwaysAllow", "Webhook"],
    "cpuCFSQuotaPeriod": ["50ms", "0.1s"],
    "enforceNodeAllocatable": [["none"], ["pods"]],
    "evictionHard": _THRESHOLDS,
    "evictionSoft": _THRESHOLDS,
    "featureGates": [
        {"MemoryQoS": True, "KubeletInUserNamespace": False},
        {"MemoryQoS": False, "CustomCPUCFSQuotaPeriod": True},
        {"AllBeta": True},
        {"AllAlpha": True},
        {"KubeletCrashLoopBackOffMax": True},
        {"KubeletEnsureSecretPulledImages": True},
    ],
    "hairpinMode": ["none", "hairpin-veth"],
    "healthzBindAddress": _ADDRESSES,
    "imageGCHighThresholdPercent": [90, 100],
    "imageMaximumGCAge": ["48h", "180m"],
    "imagePullCredentialsVerificationPolicy": ["AlwaysVerify", "NeverVerify"],
    "logging.format": ["text"],
    "logging.vmodule": [
        [{"filePattern": "a*", "verbosity": 2}, {"filePattern": "b"}],
        [{"filePattern": "c"}],
    ],
    "maxParallelImagePulls": [1, 5],
    "memorySwap.swapBehavior": ["LimitedSwap"],
    "podLogsDir": ["/logs", "logs"],
    "preloadedImagesVerificationAllowlist": [["example.com/a", "example.com/b/*"], ["a.io/c"]],
    "registerWithTaints": [
        [{"key": "a", "value": "b", "effect": "NoSchedule"}, {"key": "c"}],
        [{"key": "d", "effect": "NoExecute"}],
    ],
    "reservedMemory": [
        [{"numaNode": 1, "limits": {"memory": "1024Mi", "hugepages-2Mi": "4Mi"}}],
        [{"limits": {"memory": 1e9}}],
    ],
    "reservedSystemCPUs": ["0", "0-1"],
    "showHiddenMetricsForVersion": [""],
    "shutdownGracePeriodByPodPriority": [
        [{"priority": 5, "shutdownGracePeriodSeconds": 30}, {}],
        [{"priority": 1}],
    ],
    "staticPodURLHeader": [{"A": ["b", "c"]}, {"D": ["e"]}],
    "tlsCipherSuites": [
        ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384"],
        ["TLS_AES_256_GCM_SHA384"],
    ],
    "tlsMinVersion": ["VersionTLS12", "VersionTLS13"],
    "topologyManagerPolicy": ["restricted", "best-effort"],
    "topologyManagerScope": ["pod", "container"],
    "tracing.endpoint": ["localhost:4317", "localhost:4318"],
    "userNamespaces.idsPerPod": [65536, 131072],
}

PREREQUISITES: dict[str, dict[str, Any]] = {
    "cgroupsPerQOS": {"enforceNodeAllocatable": []},
    "cpuCFSQuotaPeriod": {"CustomCPUCFSQuotaPeriod": True},
    "crashLoopBackOff.maxContainerRestartPeriod": {"KubeletCrashLoopBackOffMax": True},
    "enableSystemLogQuery": {"NodeLogQuery": True},
    "imageMaximumGCAge": {"ImageMaximumGCAge": True},
    "imagePullCredentialsVerificationPolicy": {"KubeletEnsureSecretPulledImages": True},
    **{
        f"logging.options.{log_format}.{option}": {"LoggingAlphaOptions": True}
        for log_format in ("text", "json")
        for option in ("splitStream", "infoBufferSize")
    },
    "memorySwap.swapBehavior": {"NodeSwap": True},
    "preloadedImagesVerificationAllowlist": {
        "KubeletEnsureSecretPulledImages": True,
        "imagePullCredentialsVerificationPolicy": "NeverVerifyAllowlistedImages",
    },
    "shutdownGracePeriodCriticalPods": {"shutdownGracePeriod": "2h"},
    "systemCgroups": {"cgroupRoot": "/"},
}
"""The other fields, and the gates, without which a field's samples are invalid."""

FLAG_VALUES: dict[str, tuple[str, ...]] = {
    "bool": ("true", "false", "1", "F"),
    "string": ("one", "two"),
    "int32": ("1", "0x2"),
    "int64": ("1", "0x2"),
    "duration": ("90s", "2m"),
    "level": ("1", "2"),
    "labels": ("a=b", "c=d,a=e"),
    "gates": ("MemoryQoS=true", "MemoryQoS=false,AllBeta=t", "KubeletCrashLoopBackOffMax=true"),
    "headers": ("A:b,A:c", "A:d,E:f"),
    "taints": ("a=b:NoSchedule,c:NoExecute", "d:PreferNoSchedule"),
    "reserved-memory": ("0:memory=1024Mi;2:memory=1G,hugepages-2Mi=2Mi", "3:memory=5"),
    "vmodule": ("x=1,y*=2", "z=3"),
}
"""By kind. Where a flag's kind says less than its field does, the field's samples are used."""

ODD_FLAG_VALUES: dict[str, tuple[str, ...]] = {
    "bool": ("", "yes", "T", "tRUE", "0"),
    "int32": ("", "010", "0x1_0", "1_0", "_1", "+7", "08", "1.0", "2147483648", "0b11", " 5"),
    "duration": ("", "0", "5", "1.5h", ".5m", "1d", "+3s"),
    "ip": ("", "01.2.3.4", "1.2.3", "::ffff:1.2.3.4", "fe80::1%lo", "localhost", "00001::"),
    "strings": ("", "a,,b", '"a,b",c', 'a"b', '"a""b"', " a, b", "a\nb", ",", '"a'),
    "map": ("", "a", "a=", "=b", " a = b ,", "a=b=c", "a=b,a=c", '"a=b"'),
    "option": ("", "a", " a = b ", "a=b,c=d", "="),
    "thresholds": ("", "a=1", "a<1,,b<2", " a < 1", "a<b<c"),
    "gates": ("", "MemoryQoS", "MemoryQoS= true", "MemoryQoS=yes", "memoryqos=true", ","),
    "headers": ("", "a", "a:b:c", " a : b ,a:", ":"),
    "taints": (
        "",
        "a",
        "a-",
        "a:",
        "a=b-",
        "a=b=c:NoSchedule",
        "a:NoSchedule,a=b:NoSchedule",
        "a/b/c:NoExecute",
        "A.b/c:NoExecute",
        "a=:NoExecute",
        "a:NoSchedule,",
        "a:NoSchedule-",
    ),
    "reserved-memory": (
        "",
        "0",
        "0:",
        "0:cpu=1",
        "+1:memory=1",
        "0:memory=1;",
        "4:memory=1,memory=2",
        "x:memory=1",
    ),
    "vmodule": ("", "a", "a=", "=1", "a=1,,b=02", "a=-1", "a=1=2"),
}

YAML_PIECES = (
    *("y", "N", "on", "Off", "oN", "~", "null", "Null", "nULL", "true", "=", "<<", "a", "x", "é"),
    *(
        "0",
        "1",
        "7",
        "9",
        "0o644",
        "089",
        "0X1F",
        "0b1",
        "1_0",
        "1e3",
        "1E+2",
        ".5",
        "5.",
        "-",
        "+",
    ),
    *("1:30", "2024-01-01", ".inf", ".NaN", "1e400", "9223372036854775807", "1e18", "_", "."),
    *("!!str ", "!!int ", "!!float ", "!!bool ", "!!null ", "!!binary ", "!x ", "! ", "YQ=="),
    *("'", '"', "''", '"\\/"', '"\\\'"', '"\\x41\\u00e9"', "\\", "#", " #", "%", "@", "`"),
    *("[", "]", "{", "}", ",", ":", ": ", "?", "? ", "- ", "|\n   ", ">-\n   ", "&b ", "*a", "*b"),
    *(" ", "\t", "\n", "\n  ", "\r\n", "\n---\n", "\n...\n", "\x85", "\xa0", "\ufeff", "\x7f"),
    *("<<: *a", "<<: [*a, {x: s}]", "<<: {w: t}", "'<<': u", "z: v", "x: w"),
)


def values_for(field: Field) -> list[Any]:
    return _BY_FIELD.get(format_path(field.path)) or _BY_KIND[field.kind]
