"""Debian's Alertmanager, alone on loopback, with one webhook as its receiver."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from .lab import Lab
from .machine import require_debian, require_root
from .processes import TIMEOUT, free_port

# Debian's build reads its templates from a fixed path.
IN_PLACE = 'mount --bind "$0/usr/share" /usr/share && exec "$@"'


class Alertmanager:
    """It repeats each notification several times a second."""

    def __init__(self, lab: Lab, webhook: Mapping[str, Any]) -> None:
        require_root("a mount namespace")
        root = require_debian("prometheus-alertmanager")
        directory = lab.new_directory("alertmanager")
        self.address = f"127.0.0.1:{free_port()}"
        (directory / "config.yml").write_text(json.dumps({
            "route": {"receiver": "perfleet", "group_by": ["alertname"], "group_wait": "0s",
                      "group_interval": "200ms", "repeat_interval": "100ms"},
            "receivers": [{"name": "perfleet", "webhook_configs": [webhook]}]}))
        self.process = lab.processes.start(
            ["unshare", "--mount", "sh", "-c", IN_PLACE, root,
             root / "usr/bin/prometheus-alertmanager", "--config.file=config.yml",
             "--storage.path=data", "--cluster.listen-address=",
             f"--web.listen-address={self.address}"], cwd=directory)
        self.process.wait_for("Listening on")

    def ask(self, path: str, body: object = None) -> str:
        request = Request(f"http://{self.address}{path}",
                          None if body is None else json.dumps(body).encode(),
                          {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT) as answer:
            return str(answer.read().decode())

    def send(self, *alerts: Mapping[str, Any]) -> None:
        """As Prometheus does."""
        self.ask("/api/v2/alerts", alerts)

    def count(self, name: str) -> float:
        """A counter of the webhook, by its name after alertmanager_."""
        return sum(sample.value for family in text_string_to_metric_families(self.ask("/metrics"))
                   for sample in family.samples if sample.name == f"alertmanager_{name}"
                   and sample.labels.get("integration") == "webhook")
