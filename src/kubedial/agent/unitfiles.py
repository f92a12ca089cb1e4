"""The files that installing gives systemd. Pure."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from kubedial.engine.dropin import DEFAULT_FOLDER
from kubedial.sources.units import settings_in

_NOTICE = "# Written by `kubedial agent install`, and removed by `kubedial agent uninstall`.\n"

FLAG = f"--config-dir={DEFAULT_FOLDER}"
FLAG_FILE = f"{DEFAULT_FOLDER}/.kubedial-flag"
KUBEADM_VARIABLE = "KUBELET_CONFIG_ARGS"
OWN_VARIABLE = "KUBEDIAL_ARGS"

_ON_DEMAND = f"EnvironmentFile=-{FLAG_FILE}\n"
_GUARDED = ("/etc/kubedial", "/etc/kubernetes/manifests", "/etc/kubernetes/pki", "/etc/systemd")
_READ_ONLY = (*_GUARDED, "/usr", "/boot", "/efi", "/home", "/root", "/run/user")


def agent_unit(python: str, arguments: Iterable[str], writes_to: Iterable[str]) -> str:
    more = "".join(f" {_quoted(each.replace('$', '$$'))}" for each in arguments)
    unusual = (path for path in writes_to if any(map(PurePath(path).is_relative_to, _READ_ONLY)))
    writable = "".join(f"ReadWritePaths={_quoted(f'-{path}')}\n" for path in unusual)
    return f"""{_NOTICE}\
# It neither needs the kubelet nor is ordered against it: its job is to be up when that is down.
[Unit]
Description=kubedial agent: tries kubelet configuration, and undoes what fails
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={_quoted(python)} -P -m kubedial agent run{more}
Restart=always
RestartSec=1
WatchdogSec=60
OOMScoreAdjust=-999
# Each of the agent's few threads would get a heap of its own.
Environment=MALLOC_ARENA_MAX=1

# For files that root does not own, and to see which binary the kubelet's process runs.
CapabilityBoundingSet=CAP_DAC_OVERRIDE CAP_SYS_PTRACE
NoNewPrivileges=yes
# Not strict: a folder that is removed and made again, as in a reset, would come back read-only.
ProtectSystem=yes
ProtectHome=read-only
ReadOnlyPaths={" ".join("-" + path for path in _GUARDED)}
{writable}\
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def extending_variable(value: str, *, on_demand: bool = False) -> str:
    """A drop-in for kubeadm's unit, which leaves the package free to change its command."""
    always = f"Environment={_quoted(f'{KUBEADM_VARIABLE}={value} {FLAG}')}\n"
    return _kubelet_drop_in(_ON_DEMAND if on_demand else always)


def extending_command(definitions: Iterable[str], *, on_demand: bool = False) -> str:
    """A drop-in for any other unit, from the text of its files in the order that they are read."""
    command = "".join(settings_in(definitions, "ExecStart")[-1:])
    source, flag = (_ON_DEMAND, f"${OWN_VARIABLE}") if on_demand else ("", FLAG)
    return _kubelet_drop_in(f"{source}ExecStart=\nExecStart={command} {flag}\n")


def flag_file(variable: str, value: str) -> str:
    """An environment file that adds our flag to a variable which otherwise has this value."""
    escaped = re.sub(r'["\\`$]', r"\\\g<0>", f"{value} {FLAG}".lstrip())
    return f'# Written by kubedial, for as long as it has a drop-in here.\n{variable}="{escaped}"\n'


def _kubelet_drop_in(settings: str) -> str:
    # The kubelet does not start without the folder, and people do remove /etc/kubernetes.
    return f"{_NOTICE}[Service]\nExecStartPre=-/bin/mkdir -p {DEFAULT_FOLDER}\n{settings}"


def _quoted(text: str) -> str:
    """One word, in which systemd finds no quote, specifier or line break."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%") + '"'
