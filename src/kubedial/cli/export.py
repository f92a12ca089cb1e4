"""`kubedial export`: a node's or a profile's result, in a form that needs no kubedial."""

import json
import os
import posixpath
import tempfile
from pathlib import Path
from typing import Any

import click

from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.options.output import output_option
from kubedial.cli.options.releases import refuse_release_option
from kubedial.cli.printing.terminal import print_data, print_note, printable
from kubedial.cli.reading import export_input
from kubedial.cli.reading.export_input import Subject
from kubedial.cli.reading.inputs import InputCommand, InputOptions, input_options, read_named
from kubedial.cli.reading.partial_input import left_out
from kubedial.engine import restating
from kubedial.engine.dropin import Values, nest
from kubedial.engine.emit import to_yaml
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.kubeadm.bundle import JOIN, Bundle
from kubedial.engine.kubeadm.joining import plan_join
from kubedial.engine.kubeadm.writing import SOCKET
from kubedial.engine.layers import File
from kubedial.engine.names import is_domain_name
from kubedial.engine.reading import DEFAULT_CONFIG, HEADER
from kubedial.engine.validation import check, check_fragment
from kubedial.engine.words import listed
from kubedial.errors import KubedialError, UsageError

_FILE_NAMES = {
    "drop-in": "80-exported.conf",
    "file": "config.yaml",
    "patches": restating.PATCH_NAME,
    "configmap": "configmap.yaml",
    "join": "join.yaml",
}
_WHOLE = ("file", "configmap")
_PATCHES = "patches"


@click.command("export", cls=InputCommand)
@click.argument("file", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_FILE_NAMES)),
    help=f"Default: join if FILE has a {JOIN}, else drop-in.",
)
@click.option("--node", metavar="NAME", help="A live node, with its active profiles.")
@click.option("--profile", metavar="NAME", help="A profile of FILE, or else of the cluster.")
@cluster_options
@click.option("--output-dir", metavar="DIR", help="Write files there, instead of printing.")
@click.option("--force", is_flag=True, help="Overwrite files in that folder.")
@click.option("--patches-path", metavar="DIR", help="For join: where the node will have the patch.")
@click.option(
    "--configmap",
    metavar="NAMESPACE/NAME",
    default="kube-system/kubelet-config-exported",
    show_default=True,
    help="For configmap: its name. The key is `kubelet`.",
)
@input_options
@output_option("yaml", "json")
def command(inputs: InputOptions, file: str | None, output: str, **given: Any) -> None:
    """Write settings as a drop-in, a whole file, a kubeadm patch, a ConfigMap or a join file.

    FILE is a KubeletProfile or anything with a kubelet configuration in it. With a profile,
    --config names the file that it is laid over. If FILE has a JoinConfiguration too, the result
    is a join file and a patch with which the node's very first kubelet has those settings.

    \b
    Examples:
      kubedial export --node worker-7 --format file
      kubedial export dense.yaml --format patches --output-dir patches
      kubedial export worker.yaml --output-dir out && kubeadm join --config out/join.yaml
    """
    content, folder = File("") if file is None else read_named(file), given["output_dir"]
    form = given["form"] or ("join" if Bundle(content).is_join else "drop-in")
    bundle = Bundle(content, prefer=JOIN)
    if form == "join" and not bundle.is_join:
        raise UsageError(f"the input has no {JOIN}", "Give a FILE with one beside the settings.")
    if form == "join" and not folder:
        fix = "Say where with --output-dir."
        raise UsageError("a join takes two files, and its token must not be printed", fix)
    subject = _subject(inputs, file, form, given)
    values = _values(subject, form)
    values = left_out(values, restating.redacted_among(values), "only a redacted copy is at hand")
    if not folder:
        why = "secrets are never printed; --output-dir writes them"
        print_data(
            _document(form, left_out(values, restating.secrets_among(values), why), given), output
        )
    elif form == "join":
        _write_join(bundle, values, subject, output, given)
    else:
        _write({_FILE_NAMES[form]: _document(form, values, given)}, output, given)


def _subject(inputs: InputOptions, file: str | None, form: str, given: dict[str, Any]) -> Subject:
    node, profile = given["node"], given["profile"]
    if node is not None and (inputs.names_layers or profile is not None or file is not None):
        raise UsageError("both --node and something else name the input", "Give one of the two.")
    if node is None and (file is not None or profile is None):
        return export_input.of_files(inputs, file, profile, form)
    client = connect(given["kubeconfig"], given["context"])
    if node is None:
        return export_input.of_live_profile(client, profile, inputs, form)
    refuse_release_option()
    return export_input.of_node(client, node)


def _values(subject: Subject, form: str) -> Values:
    effective, base = subject.effective, subject.base
    if form in _WHOLE:
        if subject.layers.config is DEFAULT_CONFIG and not subject.layers.patches:
            print_note("all else is left at the kubelet's defaults: --config gives it a base")
        found = restating.whole_file(effective, restating.stated(effective, subject.layers))
    elif base:
        over = restating.drop_in_over if form == "drop-in" else restating.patch_over
        found = restating.restate(effective, over(base), subject.values)
    else:
        found = restating.Restated(subject.values)
    is_complete = form in _WHOLE or (base and base.config is not DEFAULT_CONFIG)
    findings = (
        check(effective) if is_complete else check_fragment(nest(found.values), effective.release)
    )
    for error in (finding for finding in findings if finding.severity == "error"):
        raise KubedialError(f"the kubelet would not start with this: {error.message}", error.fix)
    if form == "drop-in":
        for each in (finding for finding in findings if finding.rule == "field-ignored"):
            print_note(f"{each.message}. {each.fix}")
    if found.inexpressible:
        names = listed(map(format_path, found.inexpressible))
        print_note(f"this form cannot give kubelet {effective.release} the same {names}")
    if form in export_input.PATCH_FORMS:
        _note_patch_traps(found.values, form, is_base_known=base is not None)
    return found.values


def _note_patch_traps(values: Values, form: str, is_base_known: bool) -> None:
    if not is_base_known and any(path[0] == "evictionHard" for path in values):
        print_note(
            "if kubeadm's ConfigMap has no evictionHard, the kubelet will have these thresholds "
            "and none of its default ones: give its content as --config to allow for that"
        )
    if form == "patches" and values.get(SOCKET):
        print_note(f"kubeadm overrides {SOCKET[0]} with the node's own nodeRegistration.criSocket")


def _document(form: str, values: Values, given: dict[str, Any]) -> dict[str, Any]:
    if form != "configmap":
        return HEADER | nest(values)
    namespace, _, name = given["configmap"].partition("/")
    if not (is_domain_name(namespace) and is_domain_name(name)):
        fix = "Write it as kube-system/kubelet-config."
        raise UsageError(f"{given['configmap']!r} is not a namespace and a name", fix)
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name},
        "data": {"kubelet": to_yaml(HEADER | nest(values))},
    }


def _write_join(
    bundle: Bundle, values: Values, subject: Subject, output: str, given: dict[str, Any]
) -> None:
    assert bundle.node
    here = str(Path(given["output_dir"], _PATCHES).absolute())
    on_node = given["patches_path"] or bundle.node.get("patches", "directory") or here
    if not (isinstance(on_node, str) and posixpath.isabs(on_node)):
        fix = "Give an absolute path with --patches-path."
        raise UsageError("the patches folder would depend on where kubeadm is run", fix)
    join = plan_join(bundle, values, on_node, subject.effective.release)
    patch = f"{_PATCHES}/{restating.PATCH_NAME}"
    files = {_FILE_NAMES["join"]: join.configuration, patch: HEADER | nest(join.patch)}
    _write(files, output, given)
    print_note(f"put the patch in {on_node} on the node, and run: kubeadm join --config join.yaml")
    print_note("an upgrade drops it again, unless it is adopted: kubedial import --node NAME")


def _write(documents: dict[str, dict[str, Any]], output: str, given: dict[str, Any]) -> None:
    """Only their owner may read the files, since they can hold a token."""
    paths = {Path(given["output_dir"], name): document for name, document in documents.items()}
    if not given["force"] and (taken := [str(path) for path in paths if os.path.lexists(path)]):
        raise KubedialError(f"{taken[0]} exists", "Choose another folder, or pass --force.")
    for path, document in paths.items():
        text = to_yaml(document) if output == "yaml" else json.dumps(document, indent=2) + "\n"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as staged:
                staged.write(text)
            Path(staged.name).replace(path)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise KubedialError(
                f"cannot write {path}: {reason}", "Choose another folder."
            ) from None
        click.echo(printable(str(path)))
