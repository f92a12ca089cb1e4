"""Runs the agent without the command line's code in memory. `kubedial agent run` execs this."""

import gc
import logging
import signal
import sys

from kubedial.agent import daemon
from kubedial.agent.storage.store import Store
from kubedial.errors import KubedialError
from kubedial.telemetry.logs import log_to_stderr
from kubedial.telemetry.server import Address

log = logging.getLogger(__name__)


def main(metrics_address: str, log_format: str, on_drift: str) -> int:
    log_to_stderr(log_format)
    gc.freeze()  # Imported modules are never freed, so the collector can skip them.
    try:
        daemon.run(Store(), Address.parse(metrics_address), repair=on_drift == "repair")
    except KubedialError as error:
        log.error("%s", f"{error.message}. {error.fix}".strip())
        return error.exit_code
    except OSError as error:
        log.error("cannot run: %s. Correct that, and start the agent again.", error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


if __name__ == "__main__":
    sys.exit(main(*(option.partition("=")[2] for option in sys.argv[2:])))
