"""The part of the bundle that seldom changes: CPython, its libraries, and our dependencies."""

import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from bundling.archives import File, read_files, write_tree
from bundling.cache import cached
from bundling.conda import download_package
from bundling.elf import ELF_MAGIC, strip_program
from bundling.project import CHECKOUT, PROJECT, Arch, host_arch
from kubedial.errors import KubedialError

Files = dict[str, File]

PYTHON = "3.13"
STDLIB = f"lib/python{PYTHON}"
SITE_PACKAGES = f"{STDLIB}/site-packages"
INTERPRETER = "bin/python3"

_HERE = Path(__file__).parent
_CONSTRAINTS = CHECKOUT / "constraints.txt"
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)

# Each package, pinned down to its build number, and the files that we take from it.
CONDA_PACKAGES = {
    f"python=={PYTHON}.15 *_103_cp313": (INTERPRETER, f"{STDLIB}/*.py", f"{STDLIB}/*.so"),
    "openssl==3.6.5 *_0": ("lib/libssl.so.3", "lib/libcrypto.so.3"),
    "libffi==3.7.0 *_1": ("lib/libffi.so.8",),
    "libmpdec==4.0.0 *_2": ("lib/libmpdec.so.4",),
    "libzlib==1.3.2 *_3": ("lib/libz.so.1",),
}

_UNUSED_MODULES = """
    __phello__ _pydecimal _pyrepl _sysconfigdata_*_conda_* asyncio config-* curses dbm doctest
    ensurepip idlelib multiprocessing pdb pydoc pydoc_data sqlite3 test tkinter turtle turtledemo
    unittest venv xml xmlrpc
"""
_UNUSED_EXTENSIONS = """
    _asyncio _bz2 _codecs_* _ctypes_test _curses* _elementtree _interp* _lzma _multi* _sqlite3
    _test* _tkinter _uuid _xx* pyexpat readline xx*
"""
_UNUSED = (
    *(f"{STDLIB}/{name}{end}" for name in _UNUSED_MODULES.split() for end in (".py", "/*")),
    *(f"{STDLIB}/lib-dynload/{name}.*" for name in _UNUSED_EXTENSIONS.split()),
    # rich needs these only to show source code and Markdown.
    *(f"{SITE_PACKAGES}/{name}*" for name in ("pygments", "markdown_it", "mdurl")),
)


def runtime(arch: Arch) -> Files:
    return read_files(_runtime_directory(arch))


def cached_files(name: str, make: Callable[[], Files]) -> Path:
    """Return a cached directory, which is made again whenever a pin or this package changes."""
    digest = hashlib.sha256(repr(PROJECT["dependencies"]).encode())
    for path in (_CONSTRAINTS, *sorted(_HERE.glob("*.py"))):
        digest.update(path.read_bytes())
    return cached(
        f"{name}/{digest.hexdigest()[:12]}", lambda directory: write_tree(directory, make())
    )


def fetch_conda_files(spec: str, platform: str, wanted: Iterable[str]) -> Files:
    """Return a package's files that match a pattern, and its licences under `licenses/`."""
    files = {}
    with download_package(spec, platform) as package:
        for entry in json.loads((package / "info/paths.json").read_text())["paths"]:
            if _matches(entry["_path"], wanted):
                content = (package / entry["_path"]).read_bytes()
                files[entry["_path"]] = _prepare_file(content, entry.get("prefix_placeholder", ""))
        for name, text in read_files(package / "info/licenses").items():
            files[f"licenses/{spec.partition('=')[0]}/{name}"] = File(text.content)
    return files


def read_wheel(wheel: Path) -> Files:
    with zipfile.ZipFile(wheel) as archive:
        return {
            f"{SITE_PACKAGES}/{entry.filename}": _prepare_file(archive.read(entry))
            for entry in archive.infolist()
            if not entry.is_dir()
        }


def add_bytecode(files: Mapping[str, File], python: Path | None = None) -> Files:
    """Return the files with bytecode that holds no path or time, and so is valid anywhere."""
    python = python or _runtime_directory(host_arch()) / INTERPRETER
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(Path(scratch), files)
        options = ("-q", "-f", "--invalidation-mode=unchecked-hash")
        _run(python, "-I", "-B", "-m", "compileall", *options, "lib", cwd=Path(scratch))
        return read_files(Path(scratch))


def _runtime_directory(arch: Arch) -> Path:
    # Bytecode is the same on every machine, so another's is compiled by this one's Python.
    native = None if arch == host_arch() else _runtime_directory(host_arch()) / INTERPRETER

    def make() -> Files:
        files = _fetch_dependencies(arch)
        for spec, wanted in CONDA_PACKAGES.items():
            files |= fetch_conda_files(spec, arch.conda, wanted)
        files = {name: file for name, file in files.items() if not _matches(name, _UNUSED)}
        files[f"{SITE_PACKAGES}/sitecustomize.py"] = File((_HERE / "sitecustomize.py").read_bytes())
        # Python looks for this file in every parent, /tmp too, and takes that as its home.
        files[f"lib/python{PYTHON.replace('.', '')}.zip"] = File(_EMPTY_ZIP)
        with tempfile.TemporaryDirectory() as scratch:
            write_tree(Path(scratch), files)
            return add_bytecode(files, native or Path(scratch, INTERPRETER))

    return cached_files(f"runtime-{arch.name}", make)


def _fetch_dependencies(arch: Arch) -> Files:
    files: Files = {}
    with tempfile.TemporaryDirectory() as scratch:
        _run(
            *(sys.executable, "-m", "pip", "download", "--quiet", f"--dest={scratch}"),
            *("--only-binary=:all:", f"--python-version={PYTHON}", f"--constraint={_CONSTRAINTS}"),
            f"--platform=manylinux2014_{arch.machine}",
            *PROJECT["dependencies"],
            "tzdata",  # zoneinfo turns to it where the host has no time zones
        )
        for wheel in Path(scratch).iterdir():
            files |= read_wheel(wheel)
    return files


def _run(*argv: str | Path, cwd: Path | None = None) -> None:
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        command = " ".join(map(str, argv))
        raise KubedialError(f"`{command}` failed:\n{done.stdout}{done.stderr}".rstrip())


def _prepare_file(content: bytes, placeholder: str = "") -> File:
    """Return the file as it ships. `placeholder` is conda's name for the install directory."""
    is_program = content.startswith(ELF_MAGIC)
    if placeholder and not is_program:
        content = content.replace(placeholder.encode(), b"/usr")  # leads to the host's time zones
    # OpenSSL would load settings and code from this home, and any user might own it. The host's
    # settings will not do, as they may name what only the host's OpenSSL has. So it gets a path
    # under which no file can be, of the same length so that no address moves.
    content = content.replace(b"/home/conda", b"/dev/null/x")
    return File(strip_program(content), 0o755) if is_program else File(content)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
