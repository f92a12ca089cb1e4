"""On a host where no agent can live, an install changes nothing and points to `export`."""

from unittest import mock

import pytest

from kubedial.agent.setup import closed_hosts, from_pod, install
from kubedial.agent.setup.closed_hosts import ClosedHostError, require_open_host

KUBELITE = "/etc/systemd/system/multi-user.target.wants/snap.microk8s.daemon-kubelite.service"
HOSTS = [
    ("Bottlerocket OS 1.42.0 (aws-k8s-1.33)", "", "bottlerocket"),
    ("Talos (v1.10.5)", "", "talos"),
    ("Red Hat Enterprise Linux CoreOS 9.6.20250707-1 (Plow)", "", "openshift"),
    ("Fedora CoreOS 39", "/etc/machine-config-daemon", "openshift"),
    ("Container-Optimized OS from Google", "", "gke"),
    ("Ubuntu 24.04.2 LTS", KUBELITE, "microk8s"),
]


def pretend(monkeypatch, name, path=""):
    platform = mock.Mock(freedesktop_os_release=lambda: {"PRETTY_NAME": name})
    monkeypatch.setattr(closed_hosts, "platform", platform)
    monkeypatch.setattr(closed_hosts, "os", mock.Mock(**{"path.lexists": path.__eq__}))


@pytest.mark.parametrize(("name", "path", "export"), HOSTS)
def test_an_install_by_hand_is_refused_before_it_takes_its_lock(monkeypatch, name, path, export):
    pretend(monkeypatch, name, path)
    monkeypatch.setattr(install, "install_lock", mock.Mock(side_effect=AssertionError))
    with pytest.raises(ClosedHostError) as raised:
        install.install([], "", mock.Mock(), print, dry_run=False)
    assert raised.value.fix.endswith(f"kubedial export FILE --format {export}")


def test_the_daemon_sets_pod_succeeds_so_that_it_holds_up_no_update(monkeypatch):
    pretend(monkeypatch, "Talos (v1.10.5)")
    for name in ("os", "Bundle", "atomic_files"):  # Nor is process 1 systemd, then.
        monkeypatch.setattr(from_pod, name, mock.MagicMock())
    said = []
    assert from_pod.install_from_pod([], said.append) == 0
    assert "Nothing has changed. Use Talos's own settings" in said[0]


def test_another_host_is_let_through(monkeypatch):
    pretend(monkeypatch, "Fedora CoreOS 39")
    assert require_open_host() is None
