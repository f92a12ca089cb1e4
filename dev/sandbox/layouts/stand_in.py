"""Plays k3s, RKE2 or k0s towards a real kubelet, as the name that it is run by says.

It runs on a node, with nothing but the standard library. It starts, watches and logs the kubelet as
their sources do, and leaves out all the rest. Its settings are JSON, which is YAML too.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, NoReturn

NAME = Path(sys.argv[0]).name
PROVIDED = Path("/etc/stand-in")
"""What the real program would get from its server: credentials, defaults and an address."""

_RESPAWN_DELAY = 5
_LOAD_BALANCER = ("127.0.0.1", 6444)


def log(level: str, message: str, **fields: str) -> None:
    more = "".join(f" {key}={value}" for key, value in fields.items())
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ")
    os.write(2, f'time="{stamp}" level={level} msg={json.dumps(message)}{more}\n'.encode())


def describe_exit(status: int) -> str:
    if status < 0:
        return f"signal: {(signal.strsignal(-status) or '').lower()}"
    return f"exit status {status}"


def write_provided(name: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes((PROVIDED / name).read_bytes())


def start_runtime(path: Path) -> None:
    """Start containerd, which the unit stops again, and give it the distribution's socket."""
    subprocess.run(["systemctl", "start", "containerd"], check=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to("/run/containerd/containerd.sock")


def start_load_balancer() -> None:
    """Relay the API server on loopback, so that the node has none while this program is down."""
    host, _, port = (PROVIDED / "server").read_text().partition(":")
    listener = socket.create_server(_LOAD_BALANCER)

    def relay(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def accept() -> NoReturn:
        while True:
            with contextlib.suppress(OSError):
                ends = (listener.accept()[0], socket.create_connection((host, int(port))))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=relay, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def notify_once_kubelet_works() -> None:
    """Keep the unit activating until then, as on a server whose control plane is static pods."""
    address = os.environ.pop("NOTIFY_SOCKET")

    def wait() -> None:
        while True:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex("/var/lib/kubelet/device-plugins/kubelet.sock") == 0:
                    break
            time.sleep(0.2)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"READY=1", address)

    threading.Thread(target=wait, daemon=True).start()


def prepare_rancher() -> tuple[Path, list[str]]:
    """Do what k3s and RKE2 share. Return the data directory and the kubelet's flags."""
    settings = json.loads(Path(f"/etc/rancher/{NAME}/config.yaml").read_text())
    data = Path(settings.get("data-dir", f"/var/lib/rancher/{NAME}"))
    notify_once_kubelet_works()
    start_load_balancer()
    write_provided("kubeconfig", kubeconfig := data / "agent/kubelet.kubeconfig")
    start_runtime(Path("/run/k3s/containerd/containerd.sock"))
    drop_ins = data / "agent/etc/kubelet.conf.d"
    write_provided("config", drop_ins / f"00-{NAME}-defaults.conf")
    values = {
        "config-dir": drop_ins,
        "containerd": "/run/k3s/containerd/containerd.sock",
        "hostname-override": socket.gethostname(),
        "kubeconfig": kubeconfig,
        "node-labels": "",
        "read-only-port": 0,
    } | dict(each.split("=", 1) for each in settings.get("kubelet-arg", ()))
    flags = [f"--{name}={value}" for name, value in sorted(values.items())]
    log("info", f"Running kubelet {' '.join(flags)}")
    return data, flags


def run_k3s() -> None:
    data, flags = prepare_rancher()
    # The name hides that it is a process of its own, as it is not in the real k3s.
    kubelet = subprocess.Popen([data / "data/current/bin/k3s-server", *flags], stderr=-1, text=True)
    signal.signal(signal.SIGTERM, lambda *_: kubelet.terminate())
    for line in kubelet.stderr or ():
        # The kubelet's own main function logs its error, where k3s's orders a clean shutdown.
        if error := line.partition('"command failed" err=')[2]:
            cause = json.dumps(f"kubelet exited: {json.loads(error)}")
            log("error", f"Shutdown request received: {cause}")
            kubelet.wait()
            return
        os.write(2, line.encode())
    sys.exit(kubelet.wait())


def run_rke2() -> NoReturn:
    data, flags = prepare_rancher()
    own = ["--volume-plugin-dir=/var/lib/kubelet/volumeplugins", "--file-check-frequency=5s"]
    argv = [str(data / "bin/kubelet"), *own, "--sync-frequency=30s", *flags]
    (data / "agent/logs").mkdir(exist_ok=True)
    while True:
        began = time.monotonic()
        with (data / "agent/logs/kubelet.log").open("ab") as output:
            status = supervise(argv, output).wait()
        log("error", f"Kubelet exited: {describe_exit(status) if status else '<nil>'}")
        # Its timer runs meanwhile, so a kubelet that has run for long is replaced at once.
        time.sleep(max(began + _RESPAWN_DELAY - time.monotonic(), 0))


def run_k0s() -> NoReturn:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data-dir", type=Path, default="/var/lib/k0s")
    parser.add_argument("--kubelet-extra-args", default="")
    options = parser.parse_known_args()[0]
    data, config = options.data_dir, Path("/run/k0s/kubelet/config.yaml")
    if not (data / "kubelet.conf").exists():
        write_provided("kubeconfig", data / "kubelet.conf")
    start_runtime(Path("/run/k0s/containerd.sock"))
    values = {
        "--root-dir": data / "kubelet",
        "--config": config,
        "--kubeconfig": data / "kubelet.conf",
        "--v": 1,
        "--cert-dir": data / "kubelet/pki",
        "--hostname-override": socket.gethostname(),
    } | dict(each.split("=", 1) for each in options.kubelet_extra_args.split())
    flags = [f"{name}={value}" for name, value in values.items()]
    random.shuffle(flags)  # They come from a Go map.
    os.chdir(data)
    write_provided("config", config)
    while True:
        kubelet = supervise([str(data / "bin/kubelet"), *flags], subprocess.PIPE)
        for line in kubelet.stdout or ():
            log("info", line.decode().rstrip(), component="kubelet", stream="stderr")
        ended = f"Process terminated unexpectedly: {describe_exit(kubelet.wait())}"
        log("error", ended, component="kubelet")
        log("info", f"respawning in {_RESPAWN_DELAY}s", component="kubelet")
        time.sleep(_RESPAWN_DELAY)


def supervise(argv: list[str], output: IO[bytes] | int) -> subprocess.Popen[bytes]:
    """Start a kubelet that ends when this program is told to."""
    kubelet = subprocess.Popen(argv, stdout=output, stderr=subprocess.STDOUT)

    def stop(*_: object) -> None:
        kubelet.kill()
        sys.exit()

    signal.signal(signal.SIGTERM, stop)
    return kubelet


if __name__ == "__main__":
    if sys.argv[1] in ("--version", "version"):
        sys.stdout.write((PROVIDED / "version").read_text())
    else:
        {"k3s": run_k3s, "rke2": run_rke2, "k0s": run_k0s}[NAME]()
