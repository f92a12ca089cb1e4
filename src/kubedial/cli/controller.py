"""`kubedial controller`: the daemon that paces rollouts."""

import logging
import signal

import click

from kubedial.api.manifests import METRICS_PORT
from kubedial.api.profile import PROFILES
from kubedial.cli.options.cluster import cluster_options, connect, source_namespace_option
from kubedial.cli.options.logs import daemon_options, log_to_stderr
from kubedial.controller.loop import Controller
from kubedial.kube.client import path_of
from kubedial.telemetry.server import Address, serve

log = logging.getLogger(__name__)


@click.command("controller")
@cluster_options
@source_namespace_option
@daemon_options(f"127.0.0.1:{METRICS_PORT}")
def command(
    kubeconfig: str | None,
    context: str | None,
    source_namespaces: tuple[str, ...],
    metrics_address: str,
    log_format: str,
) -> None:
    """Run the controller, in a pod or anywhere with a kubeconfig.

    It keeps no state of its own. Run several if you like: one leads, and the others stand by.

    \b
    Example:
      kubedial controller --kubeconfig ~/.kube/config
    """
    address = Address.parse(metrics_address)
    client = connect(kubeconfig, context)
    # Fail now if it could never work. Outages after this point are waited out.
    client.request("GET", path_of(PROFILES, limit="1"))
    log_to_stderr(log_format)
    log.info("connected", extra={"server": client.server})
    controller = Controller(client, source_namespaces)
    serve(address, controller.metrics.registry, controller.checks)
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: controller.stop())
    controller.run()
