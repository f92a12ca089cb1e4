"""`kubedial agent`: the commands that run on a node."""

import contextlib
from collections.abc import Iterator

import click
import msgspec

from kubedial.agent import daemon, install
from kubedial.agent.store import Store
from kubedial.agent.systemd import AGENT
from kubedial.api.nodeconfig import NodeConfigStatus
from kubedial.cli.options.logs import daemon_options, log_to_stderr
from kubedial.cli.printing.terminal import print_data, print_note, printable
from kubedial.errors import KubedialError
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
    install.require_root(action)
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
    click.echo(printable(text), err=True)


@command.command("install")
@_daemon_options
@_drift_option
def install_(metrics_address: str, log_format: str, on_drift: str) -> None:
    """Install the agent as the systemd unit kubedial-agent, and start it.

    A kubelet without --config-dir gets one. That takes one restart, which is checked first and
    undone if it fails. Run it again after upgrading kubedial: that restarts only the agent.

    \b
    Example:
      sudo kubedial agent install
    """
    Address.parse(metrics_address)
    options = {"metrics-address": metrics_address, "log-format": log_format, "on-drift": on_drift}
    with _on_the_node("install"):
        install.install([f"--{name}={value}" for name, value in options.items()], _say)


@command.command()
@click.option("--force", is_flag=True, help="Go ahead even if that costs pods.")
def uninstall(force: bool) -> None:
    """Return the node to its local configuration, and remove the agent and its files.

    \b
    Example:
      sudo kubedial agent uninstall
    """
    with _on_the_node("uninstall") as store:
        install.uninstall(store, _say, force=force)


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
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print as data.")
def status(output: str | None) -> None:
    """Show what this node runs, and why. Needs no API server.

    \b
    Example:
      sudo kubedial agent status
    """
    with _on_the_node("status") as store:
        _require_installed(store)
        running, paused = Unit.show(AGENT)["ActiveState"] == "active", store.paused
        latest = daemon.latest_status(store)
    if output:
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
        if condition.type in ("KubeletHealthy", "StoreIntact") and condition.status == "False":
            label = "Kubelet" if condition.type == "KubeletHealthy" else "Store"
            yield label, ": ".join(filter(None, (condition.reason.lower(), condition.message)))
