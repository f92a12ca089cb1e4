"""Gathers what `validate` knows of the host: from this machine, or from a file of facts."""

import posixpath

import msgspec
from msgspec.structs import replace

from kubedial.cli.inputs.layers import read_named
from kubedial.engine.documents import read_plain
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import Layers
from kubedial.engine.loading.flags import FLAG_DEFAULTS
from kubedial.engine.scalars import parse_cpu_list
from kubedial.engine.validation import list_named_cgroups, list_named_files, list_named_paths
from kubedial.errors import KubedialError


def read_host_facts(effective: Effective, cwd: str) -> HostFacts:
    from kubedial.sources.facts import read_facts
    from kubedial.sources.kubelet import find_host_kubelet_pid
    from kubedial.sources.named_files import FileInspector

    root_dir = (FLAG_DEFAULTS | effective.flags)["root-dir"]
    paths, cgroups = list_named_paths(effective), list_named_cgroups(effective)
    facts = read_facts(paths, cgroups, root_dir, find_host_kubelet_pid(), cwd=cwd)
    return replace(facts, file_faults=FileInspector().find_faults(list_named_files(effective), cwd))


def add_nearby_files(
    effective: Effective, layers: Layers, facts: HostFacts | None
) -> HostFacts | None:
    """Add the faults of the named files that lie below the working directory or the input's.

    Any other path means a file of the node, which this machine need not be.
    """
    cwd, config = layers.working_directory, layers.config
    beside = posixpath.dirname(posixpath.join(cwd, config.path if config else ""))
    prefixes = tuple(f"{each}/" for each in (cwd, posixpath.normpath(beside)))

    def is_nearby(path: str) -> bool:
        return not path.startswith("/") or path.startswith(prefixes)

    every = list_named_files(effective)
    if not (named := [each for each in every if is_nearby(each.paths[0])]):
        return facts
    from kubedial.sources.named_files import FileInspector  # It imports ssl, which is slow.

    known, faults = facts or HostFacts(), FileInspector(is_nearby).find_faults(named, cwd)
    return replace(known, file_faults=known.file_faults + faults)


def read_facts_file(path: str) -> HostFacts:
    documents = read_plain(read_named(path))
    names = [field.encode_name for field in msgspec.structs.fields(HostFacts)]
    fix = f"Give one mapping with any of {', '.join(names)}."
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise KubedialError(f"{path} does not describe one host", fix)
    # A misspelt fact would silently turn its rules off.
    if unknown := [name for name in documents[0] if name not in names]:
        raise KubedialError(f"{path}: {unknown[0]!r} is not a host fact", fix)
    try:
        facts = msgspec.convert(documents[0], HostFacts)
        parse_cpu_list(facts.online_cpus or "")
    except ValueError as error:
        fix = 'Write sizes as whole numbers of bytes, and CPUs in quotes, as "0-7".'
        raise KubedialError(f"{path}: {error}", fix) from None
    return facts
