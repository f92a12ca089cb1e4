"""`kubedial import`: profiles, for review, from what you have today."""

import contextlib
from typing import Any

import click
from msgspec.structs import replace

from kubedial.api.reading import profile_problems
from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.options.output import output_option
from kubedial.cli.options.releases import refuse_release_option
from kubedial.cli.printing.terminal import print_data, print_note
from kubedial.cli.reading.inputs import Input, InputCommand, InputOptions, input_options, read_named
from kubedial.cli.reading.kubelets import read_kubeadm_config, read_kubelet, read_kubelets
from kubedial.cli.reading.loading import load_input
from kubedial.cli.reading.partial_input import left_out, note_left_out, partial_values, read_partial
from kubedial.engine.documents import DocumentError, Node, read_documents
from kubedial.engine.dropin import Values, nest
from kubedial.engine.effective import Effective
from kubedial.engine.emit import to_yaml
from kubedial.engine.findings import FieldPath
from kubedial.engine.kubeadm.bundle import Bundle
from kubedial.engine.layers import File
from kubedial.engine.names import is_label_value, is_qualified_name
from kubedial.engine.reading import DEFAULT_CONFIG, Found
from kubedial.engine.restating import secrets_among
from kubedial.engine.validation import check_fragment
from kubedial.engine.words import listed
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet import importing
from kubedial.fleet.configsource import from_config_sources, nodes_in
from kubedial.fleet.importing import Proposal
from kubedial.fleet.kubelets import once_for_each_kind
from kubedial.kube.client import Client

_SECRET = "a profile is no place for a secret, so it must stay in the node's own files"
_UNFIT = "a drop-in would have no effect on that, so it must stay in the node's own files"


@click.command("import", cls=InputCommand)
@click.argument("file", required=False)
@click.option("--all-nodes", is_flag=True, help="Import the live cluster.")
@click.option("--pool-label", metavar="KEY", help="The label that names pools. Default: a guess.")
@click.option(
    "--node", metavar="NAME", help="Import what this node has beyond kubeadm's ConfigMap."
)
@cluster_options
@click.option("--name", default="imported", show_default=True, help="How profile names start.")
@click.option("--node-names", metavar="A,B", help="The nodes that an imported file is for.")
@click.option("--node-selector", metavar="KEY=VALUE,...", help="The same, by label.")
@input_options
@output_option("yaml", "json")
def command(inputs: InputOptions, file: str | None, output: str, **given: Any) -> None:
    """Print KubeletProfiles that say what files, flags or live nodes say today.

    FILE is anything with a kubelet configuration in it, a folder of kubeadm patches, or Node
    manifests with a spec.configSource. Nothing is changed: review the profiles, then apply them.
    Those of live nodes change no effective value, and so restart no kubelet.

    \b
    Examples:
      kubedial import --all-nodes > profiles.yaml
      kubedial import --node worker-7 | kubedial apply --yes -f -
      kubedial import kubeadm.yaml --patches patches --node-selector pool=dense
      kubedial import --flags-file /etc/default/kubelet --node-names worker-7
    """
    has_files, node = file is not None or inputs.names_layers, given["node"]
    target = _target(given["node_names"], given["node_selector"])
    if has_files + given["all_nodes"] + (node is not None) != 1:
        raise UsageError("import needs one source", "Give files or flags, --node, or --all-nodes.")
    if target and not has_files:
        raise UsageError(
            "live nodes say themselves whom a profile is for", "Leave that option out."
        )
    if given["pool_label"] is not None and not given["all_nodes"]:
        raise UsageError("only a whole cluster has pools", "Give --all-nodes, or no --pool-label.")
    unread: dict[str, str] = {}
    if has_files:
        proposals = _from_files(inputs, file, given["name"], target)
    else:
        refuse_release_option()
        client = connect(given["kubeconfig"], given["context"])
        if node is None:
            proposals, unread = _from_cluster(client, given["name"], given["pool_label"])
        else:
            proposals = _from_node(client, given["name"], node)
    _print([proposal.manifest() for proposal in proposals], output)
    if unread:
        reasons = listed((f"{name} ({reason})" for name, reason in sorted(unread.items())), 3)
        fix = "No profile selects them. Import again when they answer, or each with --node."
        raise KubedialError(f"these nodes could not be read: {reasons}", fix)


def _target(names: str | None, selector: str | None) -> dict[str, Any] | None:
    if names is not None and selector is not None:
        raise UsageError("a profile selects by name or by label", "Give only one of the two.")
    if names is not None:
        return {"nodeNames": [name.strip() for name in names.split(",")]}
    if selector is None:
        return None
    pairs = [item.strip().partition("=") for item in selector.split(",")]
    if not all(is_qualified_name(key) and is_ and is_label_value(v) for key, is_, v in pairs):
        raise UsageError(f"{selector!r} is not a list of labels", "Write it as pool=dense,zone=a.")
    return {"nodeSelector": {"matchLabels": {key: value for key, _, value in pairs}}}


def _from_cluster(
    client: Client, prefix: str, pool_label: str | None
) -> tuple[list[Proposal], dict[str, str]]:
    nodes, known, unread = read_kubelets(client)
    if pool_label is not None and not any(pool_label in node.metadata.labels for node in nodes):
        fix = "`kubectl get nodes --show-labels` lists them."
        raise UsageError(f"no node has the label {pool_label!r}", fix)
    values: dict[str, Values] = {}
    unfit: set[FieldPath] = set()
    values_of = once_for_each_kind(importing.values_of_node)
    for kubelet in known:
        try:
            values[kubelet.name], fields = values_of(kubelet)
            unfit.update(fields)
        except KubedialError as error:
            unread[kubelet.name] = error.message
    secrets = {path for own in values.values() for path in secrets_among(own)}
    note_left_out(sorted(secrets), _SECRET)
    note_left_out(sorted(unfit), f"on some nodes, {_UNFIT}")
    values = {name: {p: own[p] for p in own.keys() - secrets} for name, own in values.items()}
    if blind := [kubelet.name for kubelet in known if not kubelet.is_reported]:
        print_note(f"read from /configz, for want of an agent's report: {listed(blind)}")
    return importing.factor(prefix, nodes, values, pool_label), unread


def _from_node(client: Client, prefix: str, name: str) -> list[Proposal]:
    held, unfit = importing.particular_to(read_kubelet(client, name), read_kubeadm_config(client))
    note_left_out(unfit, _UNFIT)
    values = left_out(held, secrets_among(held), _SECRET)
    return [importing.for_nodes(prefix, [name], values)] if values else []


def _from_files(
    inputs: InputOptions, path: str | None, name: str, target: dict[str, Any] | None
) -> list[Proposal]:
    file = File("") if path is None else read_named(path)
    if nodes := list(nodes_in(_roots(file))):
        if inputs.names_layers:
            raise UsageError(f"{file.path} holds Nodes, which take no layers", "Give it alone.")
        return from_config_sources(name, nodes, target)
    source = read_partial(inputs, path)
    if source.profile is not None:
        raise KubedialError(f"{source.name} is a KubeletProfile already", "Give it to `plan -f`.")
    bundle = Bundle(file)
    source = _with_bundle(source, bundle)
    effective = load_input(source)
    values = partial_values(source.layers, effective)
    values = left_out(values, secrets_among(values), _SECRET)
    if target is None and bundle.is_join and (joining := bundle.registration("name")):
        target = {"nodeNames": [joining.value]}
    if len((target or {}).get("nodeNames", ())) != 1:
        own = [path for path, v in values.items() if _names_one_node(path[0], v)]
        values = left_out(values, own, "that can be right for one node only; give --node-names")
    if values:
        _note_for_review(values, effective, target)
    return [Proposal(name, target or {"nodeSelector": {}}, values)] if values else []


def _roots(file: File) -> list[Node]:
    with contextlib.suppress(DocumentError):  # Loading the file reports that.
        return [document.root for document in read_documents(file)]
    return []


def _with_bundle(source: Input, bundle: Bundle) -> Input:
    """kubeadm passes `kubeletExtraArgs` first, which need no KubeletConfiguration beside them."""
    layers, flags = source.layers, bundle.flags()
    if bundle.node and bundle.node.get("patches", "directory") and not layers.patches:
        print_note(f"{source.name} names a folder of patches: give it as --patches to include them")
    is_missing = isinstance(layers.config, Found) and any(
        finding.rule == "configuration-not-found" for finding in layers.config.findings
    )
    layers = replace(
        layers,
        config=DEFAULT_CONFIG if is_missing and (flags or layers.patches) else layers.config,
        flags=(*(flag for flag, _ in flags), *layers.flags),
        flag_lines=(*((n.origin.source, n.origin.line or 1) for _, n in flags), *layers.flag_lines),
    )
    return replace(source, layers=layers)


def _names_one_node(field: str, value: object) -> bool:
    return field in importing.IDENTITY and value not in (None, "", "0.0.0.0", "::")


def _note_for_review(values: Values, effective: Effective, target: object) -> None:
    origins = filter(None, (effective.origin(*path) for path in values))
    if flags := sorted({origin.source for origin in origins if origin.kind == "flag"}):
        print_note(f"flags beat profiles, so once this is applied, remove {listed(flags, 50)}")
    if effective.flags:
        kept = listed((f"--{name}" for name in sorted(effective.flags)), 50)
        print_note(f"these have no field, and must stay flags: {kept}")
    if target is None:
        print_note("the profile is for every node: --node-selector or --node-names narrows it")
    for finding in check_fragment(nest(values), effective.release):
        if finding.severity == "error" or finding.rule == "field-ignored":
            print_note(f"nodes will not take this as it is: {finding.message}. {finding.fix}")


def _print(manifests: list[dict[str, Any]], output: str) -> None:
    for manifest in manifests:
        for problem in profile_problems(manifest)[:1]:
            raise UsageError(f"that would make no valid profile: {problem.message}", problem.fix)
    if not manifests:
        print_note("there is nothing to import")
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
    else:
        click.echo("---\n".join(map(to_yaml, manifests)), nl=False)
