"""`kubedial agent`: the commands that run on a node."""

import contextlib
import os
from collections.abc import Iterator

import click
import msgspec

from kubedial.agent import daemon
from kubedial.agent.setup.frompod import install_from_pod
from kubedial.agent.setup.install import install
from kubedial.agent.setup.uninstall import uninstall
from kubedial.agent.store import Store
from kubedial.agent.systemd import AGENT
from kubedial.api.nodeconfig import CONFIRMED, NodeConfigStatus
from kubedial.cli.options.logs import daemon_options, log_to_stderr
from kubedial.cli.options.output import output_option
from kubedial.cli.printing.terminal import end_as_on_ctrl_c, print_data, print_note, printable
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.units import Unit
from kubedial.telemetry.server import Address

_daemon_options = daemon_options("127.0.0.1:10261")
_drift_option = click.option(
    "--on-drift",
    type=click.Choice(["repair", "report"]),
    default="repair",
    show_default=True,
    help="Whether an edit to kubedial's own drop-in is put back, or only reported.",
)


@click.group()
def command() -> None:
    """Install, run and control the agent, on a node and as root.

    \b
    Example:
      sudo kubedial agent install
    """


@contextlib.contextmanager
def _on_the_node(action: str) -> Iterator[Store]:
    if os.geteuid() != 0:
        raise UsageError(f"`kubedial agent {action}` needs root", "Run it on the node, with sudo.")
    try:
        yield Store()
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise KubedialError(
            f"cannot {action}: {place}{error.strerror or error}",
            "Put that right, and run it again.",
        ) from None


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # A terminal that has gone must not cut a step short.
        click.echo(printable(text), err=True)


@command.command("install")
@click.option("--dry-run", is_flag=True, help="Make every check, and say what would change.")
@click.option(
    "--no-restart",
    is_flag=True,
    help="Leave the kubelet running. It gets --config-dir with its first change, in that rollout.",
)
@click.option("--from-pod", is_flag=True, help="Install on the pod's host, as the DaemonSet does.")
@_daemon_options
@_drift_option
def install_(
    dry_run: bool,
    no_restart: bool,
    from_pod: bool,
    metrics_address: str,
    log_format: str,
    on_drift: str,
) -> None:
    """Install the agent as the systemd unit kubedial-agent, and start it.

    A kubelet without --config-dir gets one. That takes one restart, which is checked first and
    undone if it fails. Run it again after upgrading kubedial: that restarts only the agent, and
    only if something has changed.

    \b
    Examples:
      sudo kubedial agent install
      sudo kubedial agent install --no-restart --dry-run
    """
    Address.parse(metrics_address)
    options = {"metrics-address": metrics_address, "log-format": log_format, "on-drift": on_drift}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    end_as_on_ctrl_c()
    with _on_the_node("install") as store:
        if from_pod:
            switches = ["--dry-run"] * dry_run + ["--no-restart"] * no_restart
            raise click.exceptions.Exit(install_from_pod([*switches, *arguments]))
        install(arguments, store, _say, restart=not no_restart, dry_run=dry_run)


@command.command("uninstall")
@click.option("--keep-settings", is_flag=True, help="Leave the drop-in, and restart nothing.")
@click.option("--force", is_flag=True, help="Go ahead even if that costs pods.")
def uninstall_(keep_settings: bool, force: bool) -> None:
    """Return the node to its local configuration, and remove the agent and its files.

    \b
    Example:
      sudo kubedial agent uninstall
    """
    end_as_on_ctrl_c()
    with _on_the_node("uninstall") as store:
        uninstall(store, _say, keep_settings=keep_settings, force=force)


@command.command()
@_daemon_options
@_drift_option
def run(metrics_address: str, log_format: str, on_drift: str) -> None:
    """Run the agent in the foreground. This is what the systemd unit does.

    \b
    Example:
      sudo systemctl stop kubedial-agent && sudo kubedial agent run
    """
    with _on_the_node("run") as store:
        log_to_stderr(log_format)
        daemon.run(store, Address.parse(metrics_address), put_back=on_drift == "repair")


@command.command()
def pause() -> None:
    """Keep the agent's hands off this node, over reboots too, until `resume`.

    It then changes nothing at all: it does not even undo a change that stops the kubelet.

    \b
    Example:
      sudo kubedial agent pause
    """
    with _on_the_node("pause") as store:
        _require_installed(store)
        store.pause()
    _say("paused: the agent will neither change nor undo anything until `kubedial agent resume`")


@command.command()
def resume() -> None:
    """Let a paused agent carry on.

    \b
    Example:
      sudo kubedial agent resume
    """
    with _on_the_node("resume") as store:
        _require_installed(store)
        was_paused = store.paused
        store.resume()
    _say("resumed" if was_paused else "the agent was not paused")


@command.command()
@output_option("text", "json", "yaml")
def status(output: str) -> None:
    """Show what this node runs, and why. Needs no API server.

    \b
    Example:
      sudo kubedial agent status
    """
    with _on_the_node("status") as store:
        _require_installed(store)
        running, paused = Unit.show(AGENT)["ActiveState"] == "active", store.paused
        latest = daemon.latest_status(store)
    if output != "text":
        print_data({"running": running, "paused": paused, **msgspec.to_builtins(latest)}, output)
        return
    agent = ("running" if running else "not running") + (", paused" if paused else "")
    for label, text in (("Agent", agent), *_rows(latest)):
        click.echo(f"{label + ':':17}{printable(text)}")
    if not running:
        print_note(f"this is what it last knew. Start it: systemctl start {AGENT}")


def _require_installed(store: Store) -> None:
    if not store.folder.exists():
        raise KubedialError(
            f"the agent is not installed here: there is no {store.folder}",
            "On a node, run: kubedial agent install",
        )


def _rows(status: NodeConfigStatus) -> Iterator[tuple[str, str]]:
    ends_at = status.trial.ends_at if status.trial else None
    until = f", until {ends_at.astimezone():%Y-%m-%d %H:%M:%S %Z}" if ends_at else ""
    if status.state:
        yield "State", status.state + until
    for label, assignment in (
        ("Assigned", status.assigned),
        ("Active", status.active),
        ("Last known good", status.last_known_good),
    ):
        yield label, assignment.name if assignment else "unknown"
    if status.error:
        yield "Error", f"{status.error.reason}: {status.error.message}"
    for value in status.unapplied:
        yield "Not applied", value.message
    for drift in status.drift:
        yield "Drift", ": ".join(filter(None, (drift.kind, drift.file, drift.message)))
    for condition in status.conditions:
        if condition.type == CONFIRMED:
            yield "Confirmed", condition.message or "yes, by /configz"
        if condition.type in ("KubeletHealthy", "StoreIntact") and condition.status == "False":
            label = "Kubelet" if condition.type == "KubeletHealthy" else "Store"
            yield label, ": ".join(filter(None, (condition.reason.lower(), condition.message)))
