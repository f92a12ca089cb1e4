"""`kubedial controller`: the daemon that paces rollouts."""

import logging
import signal

import click

from kubedial.api.profile import PROFILES
from kubedial.cli.cluster import cluster_options
from kubedial.cli.logs import log_to_stderr
from kubedial.controller.loop import Controller
from kubedial.kube.client import Client, path_of

log = logging.getLogger(__name__)


@click.command("controller")
@cluster_options
def command(kubeconfig: str | None, context: str | None) -> None:
    """Run the controller, in a pod or anywhere with a kubeconfig.

    It keeps no state of its own. Run several if you like: one leads, and the others stand by.

    \b
    Example:
      kubedial controller --kubeconfig ~/.kube/config
    """
    client = Client.connect(kubeconfig, context)
    # Fail now if it could never work. Outages after this point are waited out.
    client.request("GET", path_of(PROFILES, limit="1"))
    log_to_stderr()
    log.info("connected to %s", client.server)
    controller = Controller(client)
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: controller.stop())
    controller.run()
