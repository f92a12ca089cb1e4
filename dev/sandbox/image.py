"""The container image that every node has: busybox, as pause container and as workload."""

from bundling.archives import Directory, File, Link, Tree, oci_archive
from sandbox.packages import packages
from sandbox.processes import run

IMAGE = "localhost/busybox:sandbox"


def image_archive() -> bytes:
    busybox = packages() / "bin/busybox"
    files: Tree = {
        **{f"bin/{applet}": Link("busybox") for applet in run(busybox, "--list").stdout.split()},
        "bin/busybox": File(busybox.read_bytes(), 0o755),
        "etc/passwd": File(b"root:x:0:0::/:/bin/sh\n"),
        "tmp": Directory(0o1777),
    }
    config = {"Cmd": ["/bin/sleep", "2147483647"], "Env": ["PATH=/bin"]}
    return oci_archive(IMAGE, {"amd64": [files]}, config)
