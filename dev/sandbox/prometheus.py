"""The distribution's Prometheus in a sandbox, where it can reach the nodes and their pods."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sandbox.cluster import Sandbox
from sandbox.packages import prometheus_binaries
from sandbox.processes import Daemon
from sandbox.waiting import wait_for

_ADDRESS = "127.0.0.1:9090"
URL = f"http://{_ADDRESS}"
"""Where the commands that the sandbox runs find it."""


class Prometheus:
    """Its configuration and data are in the sandbox's directory, and outlast the process."""

    def __init__(self, cluster: Sandbox) -> None:
        self._cluster = cluster
        self._config = cluster.directory / "prometheus.yaml"

    def start(self, jobs: Mapping[str, Sequence[str]], rule_files: Sequence[Path] = ()) -> Daemon:
        """Scrape these HOST:PORT targets, given by job, twice a second. Return once it answers."""
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": list(map(str, rule_files)),
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(targets)}]}
                for job, targets in jobs.items()
            ],
        }
        self._config.write_text(json.dumps(config))
        return self.restart()

    def restart(self) -> Daemon:
        """Start it again after it has ended, and return once it answers."""
        daemon = self._cluster.spawn(
            "prometheus",
            prometheus_binaries() / "prometheus",
            f"--config.file={self._config}",
            f"--storage.tsdb.path={self._cluster.directory}/tsdb",
            f"--web.listen-address={_ADDRESS}",
        )

        def answers() -> bool:
            daemon.require_running()
            return bool(self.query("vector(1)"))

        wait_for(answers, "Prometheus to answer")
        return daemon

    def query(self, text: str) -> list[dict[str, Any]]:
        """Return the series of an instant query, or none if the query fails."""
        argv = ("query", "instant", "-o", "json", URL, text)
        done = self._cluster.run(prometheus_binaries() / "promtool", *argv, check=False)
        return list(json.loads(done.stdout)) if done.returncode == 0 else []
