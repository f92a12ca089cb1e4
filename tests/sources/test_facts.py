import os
import socket

import pytest

from kubedial.engine.facts import NumaNode
from kubedial.sources.facts import find_kubelet_pid, read_facts

TCP = """\
  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 00000000:280A 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 11
   1: 0100007F:0035 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 12
   2: 0100007F:9000 0100007F:0035 01 00000000:00000000 00:00000000 00000000     0        0 13
"""


@pytest.fixture
def host(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write


def test_a_two_socket_host(host):
    root = host(
        {
            "proc/meminfo": "MemTotal:        4096 kB\nMemFree: 1 kB\n",
            "proc/swaps": "Filename Type Size Used Priority\n/swap file 1 0 -2\n",
            "proc/sys/kernel/pid_max": "4194304\n",
            "proc/sys/kernel/threads-max": "60000\n",
            "proc/sys/kernel/panic": "0\n",
            "sys/devices/system/cpu/online": "0-2\n",
            "sys/devices/system/cpu/cpu0/topology/physical_package_id": "0\n",
            "sys/devices/system/cpu/cpu1/topology/physical_package_id": "0\n",
            "sys/devices/system/cpu/cpu2/topology/physical_package_id": "1\n",
            "sys/devices/system/cpu/cpu3/online": "0\n",
            "sys/devices/system/node/node10/meminfo": "Node 10 MemTotal: 1024 kB\n",
            "sys/devices/system/node/node2/meminfo": "Node 2 MemTotal: 3072 kB\n",
            "sys/fs/cgroup/cgroup.controllers": "cpu memory\n",
            "sys/fs/cgroup/cgroup.procs": "",
            "sys/fs/cgroup/system.slice/cgroup.procs": "",
            "etc/ca.crt": "",
            "k/cpu_manager_state": '{"policyName":"none"}',
        }
    )
    facts = read_facts(["/etc/ca.crt", "/no", "/\0"], ["/system.slice", "/no"], "/k", root=root)
    assert (facts.online_cpus, facts.sockets, facts.memory_bytes) == ("0-2", 2, 4 * 2**20)
    assert facts.numa_nodes == (NumaNode(2, 3 * 2**20), NumaNode(10, 2**20))
    assert (facts.swap_on, facts.cgroup_version, facts.max_pids) == (True, 2, 60000)
    assert facts.sysctls == {"kernel.panic": "0"}
    assert facts.paths == {"/etc/ca.crt": True, "/no": False, "/\0": False}
    assert facts.cgroups == {"/system.slice": True, "/no": False}
    assert (facts.cpu_manager_state, facts.memory_manager_state) == ('{"policyName":"none"}', "")


def test_what_cannot_be_read_stays_unknown(tmp_path):
    facts = read_facts([], ["/pods"], "/var/lib/kubelet", root=tmp_path)
    assert (facts.memory_bytes, facts.swap_on, facts.ports_in_use, facts.numa_nodes) == (None,) * 4
    assert facts.cgroups == {}
    assert facts.ephemeral_storage_bytes > 0


def test_on_cgroup_v1_a_cgroup_must_be_in_every_mounted_hierarchy(host):
    names = ("cpu", "memory", "cpu/both", "memory/both", "cpu/one")
    root = host({f"sys/fs/cgroup/{name}/cgroup.procs": "" for name in names})
    (root / "sys/fs/cgroup/hugetlb").mkdir()
    facts = read_facts([], ["/both", "/one"], "/k", root=root)
    assert (facts.cgroup_version, facts.cgroups) == (1, {"/both": True, "/one": False})


def test_an_empty_checkpoint_differs_from_none(host):
    assert read_facts([], [], "/k", root=host({"k/cpu_manager_state": ""})).cpu_manager_state


def test_the_kubelets_own_ports_are_not_in_use(host):
    root = host({"proc/net/tcp": TCP, "proc/7/comm": "kubelet\n", "proc/8/comm": "dnsmasq\n"})
    (root / "proc/7/fd").mkdir()
    (root / "proc/7/fd/3").symlink_to("socket:[11]")
    assert find_kubelet_pid(root) == 7
    assert read_facts([], [], "/k", 7, root=root).ports_in_use == (53,)
    assert read_facts([], [], "/k", 99, root=root).ports_in_use == (53, 10250)


def test_a_kubelet_in_another_network_namespace_is_not_this_hosts(host):
    root = host({"proc/7/comm": "kubelet\n"})
    for process, namespace in (("self", "net:[1]"), ("7", "net:[2]")):
        (root / "proc" / process / "ns").mkdir(parents=True)
        (root / "proc" / process / "ns/net").symlink_to(namespace)
    assert find_kubelet_pid(root) is None


@pytest.mark.skipif(not os.access("/proc/net/tcp", os.R_OK), reason="needs Linux")
def test_a_real_socket_is_seen_unless_it_is_the_kubelets():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert port in read_facts([], [], "/").ports_in_use
        assert port not in read_facts([], [], "/", os.getpid()).ports_in_use
