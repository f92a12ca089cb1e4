"""Builds the text of each file that an install writes for systemd. Pure.

A change to the text of a unit, even to a comment, makes an upgrade reload systemd.
"""

import re
from collections.abc import Iterable
from pathlib import PurePath

NOTICE = "# Written by `kubedial agent install`, and removed by `kubedial agent uninstall`.\n"

_GUARDED = ("/etc/kubedial", "/etc/kubernetes/manifests", "/etc/kubernetes/pki", "/etc/systemd")
_READ_ONLY = (*_GUARDED, "/usr", "/boot", "/efi", "/home", "/root", "/run/user")


# A credential plugin may keep a cache in root's home, and prove the node's identity with its TPM.
_FOR_PLUGIN = "DevicePolicy=closed\nDeviceAllow=/dev/tpm0 rw\nDeviceAllow=/dev/tpmrm0 rw\n"


def render_agent_unit(
    python: str, arguments: Iterable[str], writes_to: Iterable[str], *, runs_plugin: bool = False
) -> str:
    home = "no" if runs_plugin else "read-only"
    devices = _FOR_PLUGIN if runs_plugin else "PrivateDevices=yes\n"
    more = "".join(f" {_quote(each.replace('$', '$$'))}" for each in arguments)
    unusual = (path for path in writes_to if any(map(PurePath(path).is_relative_to, _READ_ONLY)))
    writable = "".join(f"ReadWritePaths={_quote(f'-{path}')}\n" for path in unusual)
    return f"""{NOTICE}\
# It neither needs the kubelet nor is ordered against it: its job is to be up when that is down.
[Unit]
Description=kubedial agent: tries kubelet configuration, and undoes what fails
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={_quote(python)} -P -m kubedial agent run{more}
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
ProtectHome={home}
ReadOnlyPaths={" ".join("-" + path for path in _GUARDED)}
{writable}\
{devices}\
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


def render_fallback_unit(script: str, slice_name: str) -> str:
    """Return a unit that never changes: what may differ between releases is in the script."""
    return f"""{NOTICE}\
# It runs only while a change is on trial.
[Unit]
Description=kubedial fallback: undoes a change to the kubelet that no agent is watching
ConditionPathExists={script}
RequiresMountsFor={script}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {script}
SyslogIdentifier=kubedial-fallback
Restart=on-failure
RestartSec=5
# The change may be starving system.slice.
Slice={slice_name}
OOMScoreAdjust=-1000

[Install]
WantedBy=multi-user.target
"""


def _quote(text: str) -> str:
    """Return the text as one word, in which systemd finds no quote, specifier or line break."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%") + '"'
