"""Starts real kubelets on a sandbox node, one case at a time."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from kubedial.engine.release import Release
from kubedial.engine.rules.host import KERNEL_SETTINGS
from kubedial.engine.validation import validate
from sandbox import IMAGE, Node, binaries
from sandbox.disk import program_on_node
from tools import oracle
from tools.confirm.cases import Case

_FLAGS = (
    "--config=/case/config.yaml",
    "--config-dir=/case/conf.d",
    "--kubeconfig=/etc/kubernetes/kubelet.conf",
)
_STATE = "/var/lib/kubelet"
_FILE_FUNCTIONS = Path(__file__).with_name("files.sh").read_text()

# The plugin manager is the last thing that the kubelet starts, after all its late checks.
_RUN = r"""
: > /case/log
KUBELET_CONFIG_DROPIN_DIR_ALPHA=1 "$@" >> /case/log 2>&1 &
verdict=hangs
for _ in $(seq 600); do
    kill -0 $! 2> /dev/null || break
    if grep -q 'Starting Kubelet Plugin Manager' /case/log; then
        eval "$MEANWHILE"
        verdict=starts
        break
    fi
    sleep 0.05
done
kill -9 $! 2> /dev/null || verdict=stops
wait
grep -q 'CreatePodSandbox for pod failed.*cgroupsPath' /case/log && verdict=stops
echo $verdict
grep -m1 -E '^panic|command failed|Failed to (start ContainerM|listen)|cgroupsPath' /case/log \
    || tail -1 /case/log
"""

_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "probe"},
    "spec": {"hostNetwork": True, "containers": [{"name": "probe", "image": IMAGE}]},
}
_HIERARCHIES = "$(find /sys/fs/cgroup -maxdepth 2 -name cgroup.procs -printf '%h ')"
_RUNTIME_CONFIG = "/etc/containerd/config.toml"


class _Host(NamedTuple):
    """What a case's `@name` does to the node. All of it stays inside the node's namespaces."""

    prepare: str = ""
    restore: str = ""
    earlier_fields: str | None = None
    """A configuration that runs first, and leaves its checkpoints."""
    meanwhile: str = "sleep 0.2"
    """Runs once the kubelet is up. A port is bound on another thread, which may yet fail."""


_STATIC_CPUS = 'cpuManagerPolicy: static, reservedSystemCPUs: "0"'
_SYSCTLS = " ".join(f"{name}={value}" for name, value in KERNEL_SETTINGS.items())
_HOSTS = {
    "": _Host(),
    "host": _Host(),
    "swap": _Host(
        "printf 'Filename Type Size Used Priority\\n/swap file 1024 0 -2\\n' > /case/swaps"
        " && mount --bind /case/swaps /proc/swaps",
        "umount /proc/swaps",
    ),
    "other-sysctl": _Host(
        "echo 0 > /run/sysctls/kernel.panic", "echo 10 > /run/sysctls/kernel.panic"
    ),
    "sysctls-at-boot": _Host(
        f"mkdir -p /etc/sysctl.d && printf '%s\\n' {_SYSCTLS} > /etc/sysctl.d/case.conf",
        "rm /etc/sysctl.d/case.conf",
    ),
    "port-9000-taken": _Host(
        f"systemd-run --unit=squatter {sys.executable} -m http.server --bind 127.0.0.1 9000"
        " && until grep -q :2328 /proc/net/tcp; do sleep 0.1; done",
        "systemctl stop squatter",
    ),
    "cgroup-daemons": _Host(f"for each in {_HIERARCHIES}; do mkdir -p $each/daemons; done"),
    "half-a-pair": _Host(
        f"mv {_STATE}/pki/kubelet.key /case/key", f"mv /case/key {_STATE}/pki/kubelet.key"
    ),
    "systemd-runtime": _Host(
        f"cp {_RUNTIME_CONFIG} /case/runtime && containerd config dump"
        f" | sed 's/SystemdCgroup = false/SystemdCgroup = true/' > /case/changed"
        f" && cp /case/changed {_RUNTIME_CONFIG} && systemctl restart containerd"
        f" && echo {shlex.quote(json.dumps(_POD))} > /etc/kubernetes/manifests/probe.json",
        f"rm /etc/kubernetes/manifests/probe.json && cp /case/runtime {_RUNTIME_CONFIG}"
        " && systemctl restart containerd",
        meanwhile="sleep 5",
    ),
    "corrupt-checkpoint": _Host(f"echo '{{\"policyName' > {_STATE}/cpu_manager_state"),
    "empty-checkpoint": _Host(f": > {_STATE}/memory_manager_state"),
    "after-defaults": _Host(earlier_fields=""),
    "after-static-cpus": _Host(earlier_fields=_STATIC_CPUS),
    "after-strict-cpus": _Host(
        earlier_fields=_STATIC_CPUS + ', cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}'
    ),
    "after-static-memory": _Host(
        earlier_fields="memoryManagerPolicy: Static, "
        "reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]"
    ),
}

# What an agent learns from the runtime, and /proc does not show.
_RUNTIME_FACTS = {
    "systemd-runtime": {"runtimeCgroupDriver": "systemd", "runtimeReportsCgroupDriver": False}
}


class Outcome(NamedTuple):
    verdict: str
    """`starts`, `stops` or `hangs`."""
    last_words: str
    errors: set[str]
    """The rules that kubedial reported beforehand."""

    def confirms(self, case: Case) -> bool:
        expected = ("stops", {case.rule}) if case.stops else ("starts", set())
        return (self.verdict, self.errors) == expected

    def __str__(self) -> str:
        words = "" if self.verdict == "starts" else f": {self.last_words[-300:]}"
        return f"kubedial reports {sorted(self.errors)}; the kubelet {self.verdict}{words}"


def ask_early(case: Case, release: Release) -> Outcome | None:
    """Return the outcome, if the kubelet's early checks settle it without a node."""
    # The oracle sets the log format and level itself.
    if not case.stops or case.host or "logging" in case.fields:
        return None
    verdict = oracle.ask(binaries(str(release)) / "kubelet", case.layers())
    findings = validate(case.layers(), release)
    errors = {finding.rule for finding in findings if finding.severity == "error"}
    return None if verdict.accepted else Outcome("stops", verdict.error, errors)


class Bench:
    def __init__(self, node: Node) -> None:
        self._node = node
        node.run("systemctl", "stop", "kubelet")

    def try_case(self, case: Case, release: Release) -> Outcome:
        host = _HOSTS[case.host]
        self._shell(f"mkdir -p /case/conf.d && rm -f {_STATE}/*_manager_state; {host.prepare}")
        try:
            if case.command:
                self._shell(f"{_FILE_FUNCTIONS}\n{case.command}")
            if host.earlier_fields is not None:
                earlier = case._replace(fields=host.earlier_fields, flags=())
                self._write(earlier)
                verdict, last_words = self._start(earlier, release)
                assert verdict == "starts", last_words
            self._write(case)
            errors = self._validate(case, release)
            return Outcome(*self._start(case, release), errors)
        finally:
            self._shell(host.restore)
            if case.command:
                self._shell(f"{_FILE_FUNCTIONS}\nrestore")

    def gates(self, release: Release) -> dict[str, tuple[str, bool]]:
        """Return every gate's stage and default, from the metrics of a running kubelet."""
        case = Case("", False, "all", "", "readOnlyPort: 10255", ())
        self._shell(f"rm -f {_STATE}/*_manager_state")
        self._write(case)
        fetch = "busybox wget -q -O /case/metrics http://127.0.0.1:10255/metrics"
        self._start(case, release, f"sleep 0.2; {fetch}")
        series = r'kubernetes_feature_enabled\{name="(\w+)",stage="(\w*)"\} (\d)'
        return {
            name: (stage.lower() or "ga", on == "1")
            for name, stage, on in re.findall(series, self._node.read("/case/metrics"))
        }

    def _shell(self, script: str) -> None:
        if script:
            self._node.run("sh", "-c", script)

    def _write(self, case: Case) -> None:
        layers = case.layers()
        assert layers.config
        assert layers.drop_ins
        for file in (layers.config, *layers.drop_ins.files):
            self._node.write(file.path, file.content.decode())

    def _start(self, case: Case, release: Release, meanwhile: str = "") -> tuple[str, str]:
        binaries(str(release))
        kubelet = program_on_node(str(release), "kubelet")
        shell = ("env", f"MEANWHILE={meanwhile or _HOSTS[case.host].meanwhile}", "sh", "-c", _RUN)
        output = self._node.run(*shell, "sh", kubelet, *_FLAGS, *case.flags).stdout
        verdict, _, last_words = output.partition("\n")
        return verdict, last_words.strip()

    def _validate(self, case: Case, release: Release, facts: object = None) -> set[str]:
        python = (sys.executable, "-X", "pycache_prefix=/case/bytecode")
        command = (*python, "-m", "kubedial", "validate", f"--kubelet-version={release}")
        options = ("--output=json", "--facts=-" if facts else "--host", "--", *_FLAGS, *case.flags)
        done = self._node.run(*command, *options, input=json.dumps(facts), check=False)
        assert done.stdout, done.stderr
        (result,) = json.loads(done.stdout)["results"]
        if case.host in _RUNTIME_FACTS and not facts:
            return self._validate(case, release, result["facts"] | _RUNTIME_FACTS[case.host])
        return {each["rule"] for each in result["findings"] if each["severity"] == "error"}
