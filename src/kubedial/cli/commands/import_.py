"""`kubedial import`: print profiles, for review, that state what you have today."""

import click
from msgspec.structs import replace

from kubedial.cli import options
from kubedial.cli.inputs.layer_options import InputCommand, input_options
from kubedial.cli.inputs.layers import InputOptions, read_named
from kubedial.cli.inputs.loading import load_input
from kubedial.cli.output.terminal import print_note, print_objects
from kubedial.convert import import_config_source, import_files, import_nodes
from kubedial.convert.import_profiles import Imported, Target
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.layers import File
from kubedial.engine.names import is_label_value, is_qualified_name
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.operations.node_configs import read_kubeadm_config, read_kubelet, read_kubelets


@click.command("import", cls=InputCommand)
@click.argument("file", required=False)
@click.option("--all-nodes", is_flag=True, help="Import every node of the cluster.")
@click.option("--pool-label", metavar="KEY", help="The label that names pools. Default: a guess.")
@click.option("--node", metavar="NAME", help="Import what a node has beyond kubeadm's ConfigMap.")
@click.option("--keep-flags", is_flag=True, help="Move no flag of a live node into a profile.")
@options.cluster
@click.option("--name", default="imported", show_default=True, help="The prefix of profile names.")
@click.option("--node-names", metavar="A,B", help="The nodes that an imported file is for.")
@click.option("--node-selector", metavar="KEY=VALUE,...", help="The same, by label.")
@input_options
@options.output("yaml", "json")
def command(
    inputs: InputOptions,
    file: str | None,
    all_nodes: bool,
    pool_label: str | None,
    node: str | None,
    keep_flags: bool,
    name: str,
    node_names: str | None,
    node_selector: str | None,
    output: str,
) -> None:
    """Print KubeletProfiles with the settings that files, flags or live nodes have today.

    FILE is anything with a kubelet configuration in it, a directory of kubeadm patches, or Node
    manifests with a spec.configSource. Nothing is changed: review the profiles, then apply them.
    Profiles imported from live nodes change no effective value, so they restart no kubelet. They
    remove each flag that a field can replace, and a note says why each of the others stays.

    \b
    Examples:
      kubedial import --all-nodes > profiles.yaml
      kubedial import --node worker-7 | kubedial apply --yes -f -
      kubedial import kubeadm.yaml --patches patches --node-selector pool=dense
      kubedial import --flags-file /etc/default/kubelet --node-names worker-7
    """
    has_files = file is not None or inputs.has_layers
    target = _parse_target(node_names, node_selector)
    if has_files + all_nodes + (node is not None) != 1:
        raise UsageError("import needs one source", "Give files or flags, --node, or --all-nodes.")
    if target and not has_files:
        problem = "--node-names and --node-selector apply only to imports from files"
        raise UsageError(problem, "Remove that option.")
    if pool_label is not None and not all_nodes:
        raise UsageError("--pool-label applies only to --all-nodes", "Remove that option.")
    if has_files:
        imported = _import_files(inputs, file, name, target)
    else:
        imported = _import_live(name, node, pool_label, keep_flags)
    print_note(*imported.notes)
    if not imported.proposals:
        print_note("there is nothing to import")
    print_objects([each.build_manifest() for each in imported.proposals], output)
    if imported.unread:
        reasons = (f"{each} ({why})" for each, why in sorted(imported.unread.items()))
        fix = "No profile selects them. Import again when they answer, or each with --node."
        raise KubedialError(f"these nodes could not be read: {format_list(reasons, 3)}", fix)


def _parse_target(names: str | None, selector: str | None) -> Target | None:
    if names is not None and selector is not None:
        raise UsageError("both --node-names and --node-selector choose the nodes", "Give only one.")
    if names is not None:
        return {"nodeNames": [name.strip() for name in names.split(",")]}
    if selector is None:
        return None
    pairs = [item.strip().partition("=") for item in selector.split(",")]
    if not all(is_qualified_name(key) and equals and is_label_value(v) for key, equals, v in pairs):
        raise UsageError(f"{selector!r} is not a list of labels", "Write it as pool=dense,zone=a.")
    return {"nodeSelector": {"matchLabels": {key: value for key, _, value in pairs}}}


def _import_live(
    prefix: str, node: str | None, pool_label: str | None, keep_flags: bool
) -> Imported:
    options.refuse_release_option()
    client = options.connect()
    if node is None:
        return import_nodes.import_cluster(
            prefix, *read_kubelets(client), pool_label, keep_flags=keep_flags
        )
    kubelet, config_map = read_kubelet(client, node), read_kubeadm_config(client, print_note)
    return import_nodes.import_node(prefix, kubelet, config_map, keep_flags=keep_flags)


def _import_files(
    inputs: InputOptions, path: str | None, name: str, target: Target | None
) -> Imported:
    file = File("") if path is None else read_named(path)
    if nodes := import_config_source.find_nodes(file):
        if inputs.has_layers:
            raise UsageError(f"{file.path} holds Nodes, which take no layers", "Give it alone.")
        return import_config_source.import_sources(name, nodes, target)
    source, kubeadm = inputs.read_partial(path), KubeadmFile(file)
    if source.profile:
        raise KubedialError(f"{source.name} is a KubeletProfile already", "Give it to `plan -f`.")
    if import_files.lacks_patches(source.layers, kubeadm):  # Loading may fail for that reason.
        print_note(f"{source.name} names a directory of patches. To include them, give --patches.")
    layers = import_files.supply_base(source.layers)
    effective = load_input(replace(source, layers=layers))
    return import_files.import_layers(name, layers, effective, kubeadm, target)
