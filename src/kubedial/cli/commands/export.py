"""`kubedial export`: write a node's or a profile's settings in a form that needs no kubedial."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from kubedial.cli import options
from kubedial.cli.inputs.layer_options import InputCommand, input_options
from kubedial.cli.inputs.layers import Input, InputOptions, read_named
from kubedial.cli.inputs.loading import load_input
from kubedial.cli.inputs.profile_files import print_profile_faults
from kubedial.cli.output.terminal import escape, format_data, print_data, print_note
from kubedial.convert import export
from kubedial.convert.export import ExportSource
from kubedial.convert.export_platforms import write_platform_file
from kubedial.engine.discovery import discover
from kubedial.engine.formats.model import Format
from kubedial.engine.formats.table import WRITABLE
from kubedial.engine.kubeadm.kubeadm_file import JOIN, KubeadmFile
from kubedial.engine.kubeadm.writing import NO_PATCHES
from kubedial.engine.layers import File, Layers
from kubedial.errors import KubedialError, UsageError
from kubedial.operations.node_configs import read_kubeadm_config, read_kubelet
from kubedial.operations.snapshot import read_profile


@click.command("export", cls=InputCommand)
@click.argument("file", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice([*export.FILE_NAMES, *WRITABLE]),
    help=f"Default: join if FILE has a {JOIN}, else drop-in.",
)
@click.option("--node", metavar="NAME", help="A live node, with its active profiles.")
@click.option("--profile", metavar="NAME", help="A profile of FILE, or else of the cluster.")
@options.cluster
@click.option("--output-dir", metavar="DIR", help="Write files there, instead of printing.")
@click.option("--force", is_flag=True, help="Overwrite files in that directory.")
@click.option("--patches-path", metavar="DIR", help="For join: where the node will have the patch.")
@click.option(
    "--configmap",
    metavar="NAMESPACE/NAME",
    default="kube-system/kubelet-config-exported",
    show_default=True,
    help="For configmap: its name. The key is `kubelet`.",
)
@input_options
@options.output("yaml", "json")
@print_profile_faults()
def command(inputs: InputOptions, file: str | None, output: str, **given: Any) -> None:
    """Write settings as a kubelet's file, a kubeadm patch or join file, or a platform's file.

    FILE is a KubeletProfile or anything with a kubelet configuration in it. With a profile,
    --config names the file that it is laid over. If FILE has a JoinConfiguration too, the result
    is a join file and a patch, so that the node has those settings from its first start.

    \b
    Examples:
      kubedial export --node worker-7 --format file
      kubedial export dense.yaml --format patches --output-dir patches
      kubedial export dense.yaml --format nodeadm
      kubedial export worker.yaml --output-dir out && kubeadm join --config out/join.yaml
    """
    content, directory = File("") if file is None else read_named(file), given["output_dir"]
    form = given["form"] or ("join" if KubeadmFile(content).is_join else "drop-in")
    kubeadm = KubeadmFile(content, prefer=JOIN)
    if form == "join" and not kubeadm.is_join:
        raise UsageError(f"the input has no {JOIN}", "Give a FILE with one beside the settings.")
    if form == "join" and not directory:
        fix = "Name a directory for them with --output-dir."
        raise UsageError("a join takes two files, and its token must not be printed", fix)
    source = _read_source(inputs, file, given["node"], given["profile"], form)
    if form in WRITABLE:
        _export_for_platform(WRITABLE[form], source, output, directory, given["force"])
        return
    values, notes = export.convert_to(form, source, with_secrets=bool(directory))
    print_note(*notes)
    if form == "join":
        here, on_node = str(Path(directory).absolute()), given["patches_path"]
        files, notes = export.build_join(kubeadm, values, source.effective.release, on_node, here)
        _write(directory, files, output, given["force"])
        print_note(*notes)
        return
    document = export.build_document(form, values, given["configmap"])
    if directory:
        _write(directory, {export.FILE_NAMES[form]: document}, output, given["force"])
    else:
        print_data(document, output)


def _export_for_platform(
    form: Format, source: ExportSource, output: str, directory: str | None, force: bool
) -> None:
    values, notes = export.drop_secrets(source.values, with_secrets=bool(directory))
    written = write_platform_file(form, source.name, values, source.effective.release)
    print_note(*source.notes, *notes, *written.notes, *filter(None, [form.usage]))
    output = "json" if form.file_name.endswith(".json") else output
    if directory:
        _write(directory, {form.file_name: written.content}, output, force)
    else:
        click.echo(_format_file(written.content, output), nl=False)


def _format_file(content: dict[str, Any] | str, output: str) -> str:
    return content if isinstance(content, str) else format_data(content, output)


def _read_source(
    inputs: InputOptions, file: str | None, node: str | None, profile: str | None, form: str
) -> ExportSource:
    if node is not None:
        if inputs.has_layers or profile is not None or file is not None:
            raise UsageError("both --node and something else name the input", "Give only one.")
        options.refuse_release_option()
        client = options.connect()
        kubelet = read_kubelet(client, node)
        return export.export_node(kubelet, read_kubeadm_config(client, print_note))
    if profile is not None and file is None:
        live = read_profile(options.connect(), profile)
        for finding in export.check_profile(live, inputs.release):
            raise KubedialError(f"profile {profile}: {finding.message}", finding.fix)
        return export.export_profiles([live], _read_base(inputs, form), inputs.release)
    return _read_files(inputs, file, profile, form)


def _read_files(
    inputs: InputOptions, path: str | None, name: str | None, form: str
) -> ExportSource:
    found = [] if path is None else discover(read_named(path))
    has_profiles = any(each.profile is not None for each in found)
    if name is not None and not has_profiles:
        raise UsageError("the input holds no KubeletProfile", "Remove --profile.")
    if path is None or not (has_profiles or form == "join"):
        source = inputs.read_partial(path)
        return export.export_layers(source.layers, load_input(source))
    release = inputs.release
    # A join file keeps its own flags, so they must not get into the patch too.
    files = [replace(each.file, overlay=None) for each in found if each.profile is None]
    configs = [Layers(config=file) for file in files]
    loaded = [(c, load_input(Input(name=path, layers=c, release=release))) for c in configs]
    chosen = export.choose_profiles(read_named(path), name, form, release) if has_profiles else []
    print_note(*(note for each in chosen for note in each.notes))
    profiles = [each.profile for each in chosen]
    return export.export_profiles(profiles, _read_base(inputs, form), release, loaded)


def _read_base(inputs: InputOptions, form: str) -> Layers | None:
    """Return the layers that the options name, for profiles to be laid over."""
    if not inputs.has_layers:
        return None
    source = inputs.read_partial(None)
    # Without kubeadm's own defaults in the base, a patch would undo them.
    if form in export.PATCH_FORMS and not source.layers.patches:
        source = replace(source, layers=replace(source.layers, patches=NO_PATCHES))
    load_input(source)
    return source.layers


def _write(
    directory: str, documents: Mapping[str, dict[str, Any] | str], output: str, force: bool
) -> None:
    """Write files that only their owner may read, since they can hold a token."""
    paths = {Path(directory, name): document for name, document in documents.items()}
    if not force and (taken := [str(path) for path in paths if os.path.lexists(path)]):
        raise KubedialError(f"{taken[0]} exists", "Choose another directory, or pass --force.")
    for path, document in paths.items():
        text = _format_file(document, output)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as staged:
                staged.write(text)
            Path(staged.name).replace(path)
        except (OSError, ValueError) as error:
            problem = f"cannot write {path}: {getattr(error, 'strerror', None) or error}"
            raise KubedialError(problem, "Choose another directory.") from None
        click.echo(escape(str(path)))
