"""Works out the sysctls that a host will have after its next boot, before any kubelet sets them."""

import contextlib
import fnmatch
import functools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from kubedial.engine.names import dotted_sysctl

_KERNEL_DEFAULTS = {
    "kernel.keys.root_maxbytes": "25000000",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.panic": "0",
    "kernel.panic_on_oops": "0",
    "vm.overcommit_memory": "0",
    "vm.panic_on_oom": "0",
}
_BUILD_OPTIONS = {
    "CONFIG_PANIC_TIMEOUT": "kernel.panic",
    "CONFIG_PANIC_ON_OOPS_VALUE": "kernel.panic_on_oops",
}
# Of two files with one name, systemd-sysctl reads the one that is later here. /run/sysctl.d does
# not outlast a boot, and /etc/sysctl.conf is read only through a link from one of these.
_DIRECTORIES = ("lib/sysctl.d", "usr/lib/sysctl.d", "usr/local/lib/sysctl.d", "etc/sysctl.d")
_GZIP = 16 + zlib.MAX_WBITS


def boot_sysctls(root: Path) -> dict[str, str] | None:
    """Return the sysctls that protectKernelDefaults checks, or None if they cannot be read."""
    try:
        at_boot = _parse_command_line((root / "proc/cmdline").read_text(errors="replace"))
        settings = [*_read_build_options(root), *at_boot, *_read_sysctl_files(root)]
    except OSError:
        return None
    values = dict(_KERNEL_DEFAULTS)
    for name, text in settings:
        # The kernel refuses a value that is not a number, and keeps the value that it had.
        with contextlib.suppress(ValueError):
            if name in values:
                values[name] = str(int(text, 8 if re.fullmatch("0[0-9]+", text) else 0))
    return values


@functools.cache
def _read_build_options(root: Path) -> tuple[tuple[str, str], ...]:
    """Return the defaults that the kernel was built with, if its build options can be found."""
    options = b""
    with contextlib.suppress(OSError, zlib.error):
        release = (root / "proc/sys/kernel/osrelease").read_text().strip()
        places = (f"boot/config-{release}", f"lib/modules/{release}/config", "proc/config.gz")
        if found := next((root / each for each in places if (root / each).exists()), None):
            content = found.read_bytes()
            options = zlib.decompress(content, _GZIP) if found.suffix == ".gz" else content
    return tuple(
        (name, match[1].decode())
        for option, name in _BUILD_OPTIONS.items()
        if (match := re.search(rb"\n%b=(-?[0-9]+)" % option.encode(), options))
    )


def _parse_command_line(command_line: str) -> Iterator[tuple[str, str]]:
    # What follows `--` is for init.
    words = [word.replace('"', "").partition("=") for word in command_line.split(" -- ")[0].split()]
    for key, _, value in words:
        if key == "panic":
            yield "kernel.panic", value
        elif (key, value) == ("oops", "panic"):
            yield "kernel.panic_on_oops", "1"
    # The kernel applies these last, wherever they stand.
    for key, _, value in words:
        if key.startswith(("sysctl.", "sysctl/")):
            yield key[len("sysctl.") :].replace("/", ".").replace("-", "_"), value


def _read_sysctl_files(root: Path) -> Iterator[tuple[str, str]]:
    found = (file for each in _DIRECTORIES for file in (root / each).glob("[!.]*.conf"))
    files = {file.name: file for file in found}
    assigned: dict[str, str] = {}
    for name in sorted(files):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            for line in map(str.strip, files[name].read_text(errors="replace").splitlines()):
                key, equals, value = line.partition("=")
                # `-name = value` may fail silently, and `-name` exempts it from patterns.
                if line[:1] not in "#;" and (equals or line.startswith("-")):
                    key = dotted_sysctl(key.strip().removeprefix("-").lstrip("/"))
                    assigned.pop(key, None)
                    assigned[key] = value.strip()
    for key, value in assigned.items():
        for name in _KERNEL_DEFAULTS:
            if name == key or (name not in assigned and _matches(name, key)):
                yield name, value


def _matches(name: str, pattern: str) -> bool:
    return name.count(".") == pattern.count(".") and fnmatch.fnmatchcase(name, pattern)
