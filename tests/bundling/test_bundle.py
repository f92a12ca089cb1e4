"""The bundle, unpacked and run as a node would, and the image that is made of it."""

import ast
import io
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from bundling import bundle, image
from bundling.archives import File, read_files, tar, write_tree
from bundling.cache import cache_directory
from bundling.elf import ELF_MAGIC
from bundling.project import CHECKOUT, PROJECT
from bundling.runtime import PYTHON, SITE_PACKAGES
from sandbox.processes import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="is built and run on Linux"),
]


@pytest.fixture(scope="module")
def files():
    return bundle.build().files


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a bin") / "bin"
    directory.mkdir()
    subprocess.run(["tar", "-xz"], input=bundle.build().archive(), cwd=directory, check=True)
    assert [each.name for each in directory.iterdir()] == ["kubedial"]
    return directory / "kubedial"


def python(root, code, *args):
    return run(root / "bin/python3", "-I", "-c", code, *args, env={}).stdout.strip()


def test_its_python_knows_where_it_is(root):
    strangers = root.parent / f"lib/python{PYTHON.replace('.', '')}.zip"
    strangers.parent.mkdir()
    strangers.touch()
    assert python(root, "import sys; print(sys.prefix)") == str(root)
    version = run(root / "bin/python3", "-I", "-m", "kubedial", "--version").stdout
    assert version.endswith(f"version {PROJECT['version']}\n")


@pytest.mark.parametrize(
    ("name", "usage"), [("kubedial", "kubedial"), ("kubectl-dial", "kubectl dial")]
)
def test_a_launcher_works_through_a_link_whatever_the_environment(root, tmp_path, name, usage):
    (tmp_path / name).symlink_to(os.path.relpath(root / "bin" / name, tmp_path))
    (tmp_path / "click.py").write_text("raise SystemExit('not the bundle')")
    env = {"PATH": os.defpath, "PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    done = run(f"./{name}", "validate", "--help", env=env, cwd=tmp_path)
    assert done.stdout.startswith(f"Usage: {usage} validate")


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_pruning_left_all_that_is_imported_and_only_glibc_comes_from_the_host(root, files):
    modules = {path.name.partition(".")[0] for path in root.glob("lib/*/lib-dynload/*.so")}
    for path in (CHECKOUT / "src").rglob("*.py"):
        modules.update(imported_by(path.read_text()))
    code = """
import importlib, io, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
"example".encode("idna")
from rich import console, progress
with progress.Progress(console=console.Console(file=io.StringIO(), force_terminal=True)) as bar:
    bar.add_task("rich imports more as it draws")
print(open("/proc/self/maps").read())"""
    mapped = set(re.findall(r" (/.*\.so[.\d]*)$", python(root, code, *modules), re.MULTILINE))
    foreign = {Path(path).name for path in mapped if not path.startswith(str(root))}
    assert {re.split("[.-]", name)[0] for name in foreign} <= {
        *("ld", "libc", "libdl", "libm", "libpthread", "librt", "libutil")
    }
    assert f"{root}/lib/libssl.so.3" in mapped
    assert read_files(root) == files, "running it wrote bytecode"


def test_its_python_has_every_function_that_we_call(root):
    """One that is built for an old glibc lacks the calls that came later, such as memfd_create."""
    used = set()
    for path in (CHECKOUT / "src").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imported = {each.name for n in nodes if isinstance(n, ast.Import) for each in n.names}
        for node in nodes:
            match node:
                case ast.Attribute(ast.Name(module), name) if module in imported:
                    used.add(f"{module}.{name}")
    assert "os.fsync" in used
    code = """
import sys
for module, name in (each.split(".") for each in sys.argv[1:]):
    if not hasattr(__import__(module), name):
        print(module, name)"""
    assert python(root, code, *used) == ""


def test_it_needs_no_later_glibc_than_the_manual_says(files):
    programs = [file.content for file in files.values() if file.content.startswith(ELF_MAGIC)]
    needed = {int(minor) for each in programs for minor in re.findall(rb"GLIBC_2\.(\d+)", each)}
    assert f"glibc 2.{max(needed)} or later" in (CHECKOUT / "docs/building.md").read_text()


def test_it_trusts_what_the_host_trusts(root):
    store = Path("/etc/ssl/certs/ca-certificates.crt")
    if not store.exists():
        pytest.skip("compares with Debian's trust store")
    code = """
from kubedial.kube.credentials import Credentials
from kubedial.kube.kubeconfig import Cluster, Kubeconfig, User
tls = Credentials(Kubeconfig(Cluster(server="https://a.example"), User(), "")).current().tls
print(*(each["serialNumber"] for each in tls.get_ca_certs()))"""
    expected = ssl.create_default_context(cafile=store).get_ca_certs()
    assert set(python(root, code).split()) == {each["serialNumber"] for each in expected} != set()


def test_it_has_time_zones_for_a_host_without(root):
    code = """
import datetime, zoneinfo
print(zoneinfo.TZPATH[0])
zoneinfo.reset_tzpath([])
print(datetime.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")).utcoffset())"""
    assert python(root, code).split() == ["/usr/share/zoneinfo", "2:00:00"]


def test_it_holds_no_path_of_a_machine_that_built_it(files):
    paths = (CHECKOUT, cache_directory(), "/home/conda")
    leak = re.compile(
        b"|".join([*(re.escape(bytes(Path(p))) + b"/" for p in paths), rb"/tmp\w{8}/"])
    )
    assert [name for name, file in files.items() if leak.search(file.content)] == []


def test_each_package_brings_its_licence(files):
    packages = {name.partition(".dist-info/")[0] for name in files if ".dist-info/" in name}
    assert f"{SITE_PACKAGES}/kubedial-{PROJECT['version']}" in packages
    libraries = ("python", "openssl", "libffi", "libmpdec", "libzlib")
    for package in (*packages, *(f"licenses/{name}/" for name in libraries)):
        texts = [name for name in files if name.startswith(package)]
        assert any(re.search("LICENSE|COPYRIGHT", name) for name in texts), package


def test_the_id_follows_the_content_alone(root):
    built = bundle.build()
    assert re.fullmatch(r"[\d.]+-[0-9a-f]{12}\n", (root / "BUNDLE").read_text())
    umask = os.umask(0o077)
    try:
        assert bundle.build.__wrapped__().id == built.id
    finally:
        os.umask(umask)
    one, other = (built.with_files({"a": File(content)}).id for content in (b"1", b"2"))
    assert len({one, other, built.id}) == 3


def test_a_tar_does_not_depend_on_order_time_or_owner():
    tree = {"b/c": File(b"1"), "a": File(b"2", 0o755)}
    assert tar(tree) == tar(dict(reversed(tree.items())))
    with tarfile.open(fileobj=io.BytesIO(tar(tree))) as archive:
        assert archive.getnames() == ["a", "b", "b/c"]
        assert {(each.uid, each.uname, each.mtime) for each in archive} == {(0, "", 946684800)}


@pytest.mark.real
def test_the_files_that_the_containerfile_copies_run_by_themselves(tmp_path):
    for layer in image.layers(bundle.build()):
        write_tree(tmp_path, layer)
    tmp_path.chmod(0o755)
    (tmp_path / "proc").mkdir()
    inside = ("unshare", "--pid", "--fork", "--mount-proc", f"--root={tmp_path}", "--setuid=65532")
    done = run(
        *inside, "kubedial", "explain", "maxPods", env=dict([image.CONFIG["Env"][0].split("=")])
    )
    assert "110" in done.stdout


def test_the_containerfiles_context_has_all_that_a_build_needs(tmp_path):
    rules = (CHECKOUT / ".dockerignore").read_text().split()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
        copy(CHECKOUT / name, tmp_path / name)
    assert bundle.build(source=tmp_path).id == bundle.build().id

    sources = (path.read_text() for path in (tmp_path / "bundling").glob("*.py"))
    imported = {name.partition(".")[0] for text in sources for name in imported_by(text)}
    assert imported.isdisjoint(path.name for path in (CHECKOUT / "dev").iterdir())


def test_the_containerfile_sets_what_the_image_does():
    last_stage = (CHECKOUT / "Containerfile").read_text().partition("FROM scratch\n")[2]
    said = {}
    for line in last_stage.splitlines():
        instruction, _, argument = line.partition(" ")
        said.setdefault(instruction, []).append(argument)
    assert {
        "User": said["USER"][0],
        "Env": said["ENV"],
        "Entrypoint": json.loads(said["ENTRYPOINT"][0]),
        "Labels": dict(shlex.split(label)[0].split("=", 1) for label in said["LABEL"]),
    } == image.CONFIG


@pytest.mark.parametrize("name", ["kubedial:1", "team/kubedial:1", "a.example/kubedial", "a.b/C:1"])
def test_an_image_name_that_a_node_would_not_find_is_refused(name):
    done = run(sys.executable, "-m", "bundling", "image", name, check=False, cwd=CHECKOUT)
    assert done.returncode == 2
    assert "not an image name with a host and a tag" in done.stderr
