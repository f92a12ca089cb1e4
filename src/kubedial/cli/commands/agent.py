"""`kubedial agent`: the commands that run on a node."""

import contextlib
import os
import sys
from collections.abc import Iterator

import click
import msgspec

from kubedial.agent.node.units.systemd import AGENT
from kubedial.agent.storage.store import Store
from kubedial.api.nodeconfig import CONFIRMED, NodeConfigStatus
from kubedial.cli import options
from kubedial.cli.output import terminal
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.units import Unit
from kubedial.telemetry.server import Address

_daemon_options = options.daemon("127.0.0.1:10261")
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
def _open_store(action: str) -> Iterator[Store]:
    """Require root, yield the agent's store, and report any failure of the host as an error."""
    if os.geteuid() != 0:
        raise UsageError(f"`kubedial agent {action}` needs root", "Run it on the node, with sudo.")
    try:
        yield Store()
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        problem = f"cannot {action}: {place}{error.strerror or error}"
        raise KubedialError(problem, "Fix that, and run the command again.") from None


def _build_daemon_arguments(metrics_address: str, log_format: str, on_drift: str) -> list[str]:
    Address.parse(metrics_address)  # A bad address fails now, and not later in the daemon.
    given = {"metrics-address": metrics_address, "log-format": log_format, "on-drift": on_drift}
    return [f"--{name}={value}" for name, value in given.items()]


@command.command("install")
@click.option("--dry-run", is_flag=True, help="Run every check, and only say what would change.")
@click.option(
    "--no-restart",
    is_flag=True,
    expose_value=False,
    help="Has no effect, because no install restarts a kubelet.",
)
@click.option("--from-pod", is_flag=True, help="Install on the pod's host, as the DaemonSet does.")
@click.option(
    "--allow", metavar="FIELD", multiple=True, help="Add to `allow` in the node's policy."
)
@click.option("--deny", metavar="FIELD", multiple=True, help="Add to `deny` in the node's policy.")
@_daemon_options
@_drift_option
def install_(
    dry_run: bool, from_pod: bool, allow: tuple[str, ...], deny: tuple[str, ...], **daemon: str
) -> None:
    """Install and start the systemd unit kubedial-agent.

    The kubelet is not restarted. From its next start it runs behind a small wrapper, which gives
    it --config-dir and the flags that profiles set. Run this again after upgrading kubedial: that
    restarts only the agent, and only if something has changed.

    Adding the wrapper needs a reload of systemd. If a reload could take a GPU away from a running
    container, it waits for a drain or a reboot.

    \b
    Examples:
      sudo kubedial agent install
      sudo kubedial agent install --dry-run
    """
    arguments = _build_daemon_arguments(**daemon)
    terminal.interrupt_on_signals()
    with _open_store("install") as store:
        # These are imported here, so that `agent run` starts quickly.
        from kubedial.agent.setup import policy_file
        from kubedial.agent.setup.from_pod import install_from_pod
        from kubedial.agent.setup.install import install
        from kubedial.api.install.installer import list_policy_options

        policy = policy_file.render(allow, deny)
        if from_pod:
            given = [*["--dry-run"] * dry_run, *arguments, *list_policy_options(allow, deny)]
            raise click.exceptions.Exit(install_from_pod(given, terminal.print_progress))
        install(arguments, policy, store, terminal.print_progress, dry_run=dry_run)


@command.command("uninstall")
@click.option("--keep-settings", is_flag=True, help="Leave the drop-in, and restart nothing.")
@click.option("--force", is_flag=True, help="Go ahead even if pods would be lost.")
def uninstall_(keep_settings: bool, force: bool) -> None:
    """Restore the local configuration, and remove the agent.

    \b
    Example:
      sudo kubedial agent uninstall
    """
    from kubedial.agent.setup.uninstall import uninstall

    terminal.interrupt_on_signals()
    with _open_store("uninstall") as store:
        uninstall(store, terminal.print_progress, keep_settings=keep_settings, force=force)


@command.command()
@_daemon_options
@_drift_option
def run(**daemon: str) -> None:
    """Run the agent in the foreground. This is what the systemd unit does.

    \b
    Example:
      sudo systemctl stop kubedial-agent && sudo kubedial agent run
    """
    arguments = _build_daemon_arguments(**daemon)
    with _open_store("run"):
        # A fresh interpreter has none of the CLI's modules, which saves over 1 MiB on a node.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "kubedial.agent", "run", *arguments])


@command.command()
def pause() -> None:
    """Stop the agent from changing this node until `resume`.

    The pause lasts across reboots. Meanwhile neither the agent nor its fallback undoes a change,
    even one that stops the kubelet.

    \b
    Example:
      sudo kubedial agent pause
    """
    with _open_store("pause") as store:
        _require_installed(store)
        store.pause()
    message = "paused: the agent changes and undoes nothing until `kubedial agent resume`"
    terminal.print_progress(message)


@command.command()
def resume() -> None:
    """Let a paused agent continue.

    \b
    Example:
      sudo kubedial agent resume
    """
    with _open_store("resume") as store:
        _require_installed(store)
        was_paused = store.paused
        store.resume()
    terminal.print_progress("resumed" if was_paused else "the agent was not paused")


@command.command()
@options.output("text", "json", "yaml")
def status(output: str) -> None:
    """Show what this node runs, and why. It needs no API server.

    \b
    Example:
      sudo kubedial agent status
    """
    from kubedial.agent.reporting import journal

    with _open_store("status") as store:
        _require_installed(store)
        running, paused = Unit.show(AGENT)["ActiveState"] == "active", store.paused
        latest = journal.latest_status(store)
    if output != "text":
        data = {"running": running, "paused": paused, **msgspec.to_builtins(latest)}
        terminal.print_data(data, output)
        return
    agent = ("running" if running else "not running") + (", paused" if paused else "")
    for label, text in (("Agent", agent), *_list_rows(latest)):
        click.echo(f"{label + ':':17}{terminal.escape(text)}")
    if not running:
        note = f"this is the agent's last saved status. To start it: systemctl start {AGENT}"
        terminal.print_note(note)


def _require_installed(store: Store) -> None:
    if not store.directory.exists():
        problem = f"the agent is not installed here: there is no {store.directory}"
        raise KubedialError(problem, "On a node, run: kubedial agent install")


def _list_rows(status: NodeConfigStatus) -> Iterator[tuple[str, str]]:
    ends_at = status.trial.ends_at if status.trial else None
    until = f", until {ends_at.astimezone():%Y-%m-%d %H:%M:%S %Z}" if ends_at else ""
    if status.state:
        yield "State", status.state + until
    assignments = (status.assigned, status.active, status.last_known_good)
    for label, each in zip(("Assigned", "Active", "Last known good"), assignments, strict=True):
        yield label, each.name if each else "unknown"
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
