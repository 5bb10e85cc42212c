"""Debian's Prometheus, and its own client library's parser of the text format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from .collector import Collector
from .machine import require_program
from .processes import TIMEOUT, Processes, free_port


class Scrape:
    """One answer of /metrics."""

    def __init__(self, collector: Collector, **query: Any) -> None:
        self.text = collector.get("/metrics", **query).text
        self.samples = [sample for family in text_string_to_metric_families(self.text)
                        for sample in family.samples]

    def select(self, name: str, **labels: str) -> list[Any]:
        return [sample for sample in self.samples
                if sample.name == name and labels.items() <= sample.labels.items()]

    def value(self, name: str, **labels: str) -> float:
        sample, = self.select(name, **labels)
        return float(sample.value)

    def agent(self, host: str) -> dict[str, float]:
        """Its values, by their names after perfleet_agent_."""
        return {sample.name.removeprefix("perfleet_agent_"): sample.value
                for sample in self.samples if sample.labels.get("host") == host}


class Prometheus:
    def __init__(self, processes: Processes, directory: Path, config: Mapping[str, Any]) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        (directory / "prometheus.yml").write_text(json.dumps(config))
        self.process = processes.start(
            [require_program("prometheus"), "--config.file=prometheus.yml",
             "--storage.tsdb.path=data", f"--web.listen-address={self.address}"], cwd=directory)
        self.process.wait_for("Server is ready")

    def get(self, path: str, **query: str) -> Any:
        url = f"http://{self.address}/api/v1/{path}?{urlencode(query)}"
        with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT) as answer:
            return json.load(answer)["data"]

    def by_host(self, expression: str) -> dict[str, float]:
        return {row["metric"]["host"]: float(row["value"][1])
                for row in self.get("query", query=expression)["result"]}
