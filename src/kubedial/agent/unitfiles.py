"""The two files that installing gives systemd. Pure."""

import re
from collections.abc import Iterable

from kubedial.engine.dropin import DEFAULT_FOLDER
from kubedial.sources.units import settings_in

_NOTICE = "# Written by `kubedial agent install`, and removed by `kubedial agent uninstall`.\n"
_FLAG = f"--config-dir={DEFAULT_FOLDER}"

KUBEADM_VARIABLE = "KUBELET_CONFIG_ARGS"


def agent_unit(python: str, arguments: Iterable[str] = ()) -> str:
    more = "".join(f" {_quoted(each.replace('$', '$$'))}" for each in arguments)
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

[Install]
WantedBy=multi-user.target
"""


def extending_variable(value: str) -> str:
    """A drop-in for kubeadm's unit, which leaves the package free to change its command."""
    return _kubelet_drop_in(f"Environment={_quoted(f'{KUBEADM_VARIABLE}={value} {_FLAG}')}\n")


def extending_command(definitions: Iterable[str]) -> str:
    """A drop-in for any other unit, from the text of its files in the order that they are read."""
    command = "".join(settings_in(definitions, "ExecStart")[-1:])
    return _kubelet_drop_in(f"ExecStart=\nExecStart={command} {_FLAG}\n")


def _kubelet_drop_in(settings: str) -> str:
    # The kubelet does not start without the folder, and people do remove /etc/kubernetes.
    return f"{_NOTICE}[Service]\nExecStartPre=-/bin/mkdir -p {DEFAULT_FOLDER}\n{settings}"


def _quoted(text: str) -> str:
    """One word, in which systemd finds no quote, specifier or line break."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%") + '"'
