import gzip

import pytest

from kubedial.sources.sysctls import boot_sysctls

ETC, USR = "etc/sysctl.d", "usr/lib/sysctl.d"


def after_boot(root, files):
    for name, content in (
        {"proc/cmdline": "", "proc/sys/kernel/osrelease": "6.1\n"} | files
    ).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return boot_sysctls(root)


@pytest.mark.parametrize(
    ("files", "panic"),
    [
        ({"proc/sys/kernel/panic": "10"}, "0"),
        ({"boot/config-6.1": "#\nCONFIG_PANIC_TIMEOUT=-1\n"}, "-1"),
        ({"proc/config.gz": gzip.compress(b"#\nCONFIG_PANIC_TIMEOUT=5\n")}, "5"),
        ({"proc/cmdline": "ro panic=10"}, "10"),
        ({"proc/cmdline": "sysctl.kernel.panic=10 panic=3 -- panic=4"}, "10"),
        ({"proc/cmdline": "panic=10", f"{USR}/a.conf": "kernel.panic=3"}, "3"),
        ({f"{ETC}/a.conf": "# kernel.panic=1\n -kernel/panic = 10\n;kernel.panic=2"}, "10"),
        ({f"{ETC}/a.conf": "kernel.panic=10", f"{USR}/b.conf": "kernel.panic=3"}, "3"),
        ({f"{ETC}/a.conf": "", f"{USR}/a.conf": "kernel.panic=3"}, "0"),
        ({f"{ETC}/a.conf": "kernel.panic=10\nkernel.pan*=3"}, "10"),
        ({f"{ETC}/a.conf": "kernel.pan*=3"}, "3"),
        ({f"{ETC}/a.conf": "kernel.pan*=3\n-kernel.panic"}, "0"),
        ({f"{ETC}/a.conf": "kernel.panic=soon"}, "0"),
        ({f"{ETC}/a.txt": "kernel.panic=10", "run/sysctl.d/a.conf": "kernel.panic=10"}, "0"),
    ],
)
def test_the_last_word_at_boot_counts(tmp_path, files, panic):
    assert after_boot(tmp_path, files)["kernel.panic"] == panic


def test_sysctl_conf_counts_through_its_link(tmp_path):
    files = {"etc/sysctl.conf": "vm.overcommit_memory = 1\n", f"{ETC}/README": ""}
    assert after_boot(tmp_path, files)["vm.overcommit_memory"] == "0"
    (tmp_path / ETC / "99-sysctl.conf").symlink_to("../sysctl.conf")
    assert boot_sysctls(tmp_path)["vm.overcommit_memory"] == "1"


def test_nothing_is_known_of_a_host_without_proc(tmp_path):
    assert boot_sysctls(tmp_path) is None
