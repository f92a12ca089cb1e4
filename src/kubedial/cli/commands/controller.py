"""`kubedial controller`: run the daemon that paces rollouts."""

import logging
import signal

import click

from kubedial.api.install.manifests import METRICS_PORT
from kubedial.api.profile import PROFILES
from kubedial.cli import options
from kubedial.controller.reconciler import Controller
from kubedial.kube.client import build_path
from kubedial.telemetry.logs import log_to_stderr
from kubedial.telemetry.server import Address, serve

log = logging.getLogger(__name__)


@click.command("controller")
@options.cluster
@options.source_namespace
@options.prometheus
@options.daemon(f"127.0.0.1:{METRICS_PORT}")
def command(source_namespaces: tuple[str, ...], metrics_address: str, log_format: str) -> None:
    """Run the controller, in a pod or anywhere with a kubeconfig.

    It keeps no state of its own. Run several if you like: one leads, and the others stand by.

    \b
    Example:
      kubedial controller --kubeconfig ~/.kube/config
    """
    address, prometheus = Address.parse(metrics_address), options.find_prometheus()
    client = options.connect()
    # Fail now if it could never work. The controller waits out any later outage.
    client.request("GET", build_path(PROFILES, limit="1"))
    log_to_stderr(log_format)
    log.info("connected", extra={"server": client.server})
    controller = Controller(client, source_namespaces, prometheus)
    serve(address, controller.metrics.render, controller.checks)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: controller.stop())
    controller.run()
