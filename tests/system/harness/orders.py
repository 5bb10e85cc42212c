"""The agent's side of bursts, written from docs/reference/api.md, and a user's side."""

import json
from typing import Any

from .chunks import Stream
from .collector import Collector
from .processes import wait_until
from .prometheus import Scrape

FASTER = [{"frequency": 999}]


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def order(collector: Collector, status: int = 201, token: str | None = None, **body: Any) -> Any:
    """The burst, or the message that refuses it. By default it lasts an hour."""
    text = json.dumps({"seconds": 3600, "groups": FASTER, **body}).encode()
    answer = collector.post("bursts", text, status=status, headers=bearer(token))
    return answer.json() if status == 201 else answer.error


def states(collector: Collector, burst: Any, token: str | None = None) -> dict[str, str]:
    hosts = collector.get(f"bursts/{burst['id']}", headers=bearer(token)).json()["hosts"]
    return {host["host"]: host["state"] for host in hosts}


def wait_for_agents(collector: Collector, count: int) -> None:
    name = "perfleet_collector_waiting_agents"
    wait_until(lambda: Scrape(collector, part="collector").value(name) == count,
               f"{count} waiting agents")


class FakeAgent:
    def __init__(self, collector: Collector, host: str, name: str = "first",
                 token: str | None = None, **labels: str) -> None:
        self.collector = collector
        self.sender = {"host": host, "agent": name}
        self.labels = labels
        self.headers = bearer(token)
        self.tag: str | None = None
        self.orders: list[Any] = []

    def upload(self, **fields: Any) -> "FakeAgent":
        """Makes its host a live one."""
        stream = Stream(self.sender["host"], imported=False, boot_id="boot", labels=self.labels,
                        cut_ns=3600 * 10**9, **fields)
        self.collector.put(stream.path(0), stream.chunk(0), status=200, headers=self.headers)
        return self

    def begin_poll(self, collector: Collector | None = None) -> "FakeAgent":
        body = json.dumps({**self.sender, "labels": self.labels, "tag": self.tag})
        self.connection = (collector or self.collector).connect()
        self.connection.request("POST", "/api/v1/orders", body.encode(), self.headers)
        return self

    def answer(self, status: int = 200) -> list[str]:
        """The ids of its orders."""
        self.response = self.connection.getresponse()
        body = json.load(self.response)
        self.connection.close()
        assert self.response.status == status, body
        if status == 200:
            self.tag, self.orders = body["tag"], body["orders"]
        return [one["id"] for one in self.orders]

    def poll(self, collector: Collector | None = None) -> list[str]:
        return self.begin_poll(collector).answer()

    def restart(self) -> list[str]:
        self.tag = None
        return self.poll()

    def report(self, burst: Any, state: str, status: int = 200, **fields: Any) -> None:
        body = {**self.sender, "reports": [{"id": burst["id"], "state": state, **fields}]}
        self.collector.post("orders/reports", json.dumps(body).encode(), status=status,
                            headers=self.headers)
