"""Which hosts a burst is for, where pods and the scopes of tokens decide."""

import time

import pytest

from harness import wait_until
from harness.chunks import SECOND, Stream, anchor
from harness.orders import FakeAgent, bearer, order, states
from harness.pods import cgroup_of, pod, samples_in

TOKENS = """
ops: read,control ops
agents: ingest agents
ingest web-agents web-*
reader: read reader
web: control web web-*
prod: control prod {env="prod"}
shop: control shop {namespace="shop"}
nginx: control nginx {unit="nginx.service"}
"""


class Node(FakeAgent):
    def __init__(self, collector, host, *pods, **labels):
        super().__init__(collector, host, token="agents", **labels)
        now = anchor(time.time_ns() - 10 * SECOND)
        self.stream = Stream(host, imported=False, boot_id=host, labels=labels, origin=now,
                             anchor=now, cut_ns=3600 * SECOND)
        self.chunks = 0
        self.run(*pods)

    def run(self, *pods):
        samples = samples_in(self.chunks, {cgroup_of(one): 1 for one in pods})
        chunk = self.stream.chunk(self.chunks, pods=list(pods), **samples)
        self.collector.put(self.stream.path(self.chunks), chunk, status=200, headers=self.headers)
        self.chunks += 1


@pytest.fixture
def collector(lab, tmp_path):
    (tmp_path / "tokens").write_text(TOKENS)
    collector = lab.collector("--tokens", tmp_path / "tokens")
    collector.headers = bearer("ops")
    return collector


@pytest.fixture
def nodes(collector):
    return [Node(collector, "web-1", pod("shop", "cart-1", workload="cart"), pod("bank", "db-1")),
            Node(collector, "web-2", pod("shop", "search-1", labels={"track": "canary"})),
            Node(collector, "db-1", pod("bank", "db-2")),
            Node(collector, "legacy", namespace="shop")]


def chosen(burst):
    return [host["host"] for host in burst["hosts"]]


def test_pods_choose_the_hosts_that_run_them(collector, nodes):
    expected = {node.sender["host"]: [] for node in nodes}
    for selector, hosts in [('namespace="shop"', ["legacy", "web-1", "web-2"]),
                            ('workload="cart"', ["web-1"]),
                            ('pod_name=~"db-.*",host!="web-1"', ["db-1"]),
                            ('pod_label_track="canary",container_name="app"', ["web-2"])]:
        burst = order(collector, match=selector)
        assert chosen(burst) == hosts
        for host in hosts:
            expected[host].append(burst["id"])
    assert {node.sender["host"]: node.poll() for node in nodes} == expected
    assert "no host" in order(collector, 404, match='namespace="bank",workload="cart"')
    assert "service is a key of samples" in order(collector, 400, match='service="cart"')


def test_a_standing_rule_follows_its_pods(collector, nodes):
    _, before, after, _ = nodes
    rule = order(collector, match='pod_label_track="canary"', seconds=None)
    assert (before.poll(), after.poll()) == ([rule["id"]], [])
    before.run(pod("shop", "search-1", labels={"track": "stable"}, since_ns=SECOND))
    after.run(pod("shop", "search-2", labels={"track": "canary"}))
    collector.restart()  # which spares the wait for the next round
    assert wait_until(after.poll, "the rule") == [rule["id"]]
    assert before.poll() == []
    assert list(states(collector, rule)) == ["db-1"]


def test_a_token_orders_only_within_its_scope(collector, nodes):
    ours = order(collector, host=["*"], token="web")
    assert (chosen(ours), ours["ordered_by"]) == (["web-1", "web-2"], "web")
    assert "within this token's scope" in order(collector, 404, host=["db-1"], token="web")
    # A host's label does not stand for the pods of a scope.
    shop = order(collector, host=["*"], token="shop")
    assert chosen(shop) == ["web-1", "web-2"]
    assert [node.poll() for node in nodes] == [[ours["id"], shop["id"]]] * 2 + [[]] * 2
    # Or the answer would tell where another team's pod runs.
    order(collector, 404, match='pod_name="db-1"', token="shop")
    assert "tied to unit" in order(collector, 403, host=["*"], token="nginx")
    assert "lacks the role control" in order(collector, 403, host=["*"], token="reader")


def test_a_standing_rule_keeps_the_scope_of_its_token(collector):
    web, prod, _ = (order(collector, host=["*"], seconds=None, token=token)["id"]
                    for token in ("web", "prod", "shop"))
    for host, env, expected in [("web-9", "prod", [web, prod]), ("web-8", "test", [web]),
                                ("db-9", "prod", [prod]), ("db-8", "test", [])]:
        assert FakeAgent(collector, host, token="agents", env=env).poll() == expected


def test_a_token_sees_and_cancels_only_within_its_scope(collector, nodes):
    fleet, one, other = (order(collector, host=hosts, note="of ops")
                         for hosts in (["*"], ["web-1"], ["db-1"]))
    web = bearer("web")
    seen = collector.get("bursts", headers=web)
    assert [burst["id"] for burst in seen.json()["bursts"]] == [one["id"], fleet["id"]]
    assert "ops" not in seen.text and "db-1" not in seen.text
    assert sum(seen.json()["bursts"][1]["counts"].values()) == 2
    assert list(states(collector, fleet, "web")) == ["web-1", "web-2"]
    collector.get(f"bursts/{other['id']}", status=404, headers=web)
    collector.delete(f"bursts/{other['id']}", status=404, headers=web)
    collector.delete(f"bursts/{fleet['id']}", status=403, headers=web)
    collector.delete(f"bursts/{one['id']}", headers=web)
    assert collector.get(f"bursts/{one['id']}").json()["cancelled_by"] == "web"
    assert nodes[0].poll() == [fleet["id"]]


def test_an_ingest_token_speaks_only_for_its_hosts(collector):
    rule = order(collector, host=["*"], seconds=None)
    own, foreign = (FakeAgent(collector, host, token="web-agents") for host in ("web-1", "db-1"))
    assert own.poll() == [rule["id"]] and own.orders[0]["ordered_by"] == "ops"
    own.report(rule, "running")
    foreign.begin_poll().answer(403)
    foreign.report(rule, "done", status=403)
    assert states(collector, rule) == {"web-1": "running"}
