"""Alertmanager's webhook: which hosts an alert means, and that each gets its burst once."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from harness import wait_until
from harness.alertmanager import Alertmanager
from harness.chunks import SECOND, Stream, anchor
from harness.orders import FakeAgent, bearer
from harness.pods import pod

HOSTS = ["web-1", "web-2", "web-*", "Mixed", "db.eu.example.com", "cache.eu.example.com",
         "cache.us.example.com", "10.0.0.5", "10", "2001:db8::1"]
TOKENS = """read,ingest,control all
read reader
alertmanager: control pager
control team web-2
control shop {namespace="shop"}
"""


@pytest.fixture(scope="module")
def fleet(module_lab):
    tokens = module_lab.new_directory("tokens") / "tokens"
    tokens.write_text(TOKENS)
    collector = module_lab.collector("--tokens", tokens)
    collector.headers = bearer("all")
    for host in HOSTS:
        FakeAgent(collector, host).upload()
    return collector


@pytest.fixture
def name():
    return f"Busy{secrets.token_hex(4)}"


def ago(seconds):
    return (datetime.now(timezone.utc) - timedelta(seconds=seconds)).isoformat()


def alert(name, status="firing", since="2020-01-01T00:00:00Z", **labels):
    return {"status": status, "labels": {"alertname": name, **labels}, "startsAt": since}


def notify(collector, *alerts, status=200, token="pager", **query):
    body = json.dumps({"version": "4", "alerts": alerts}).encode()
    return collector.post("alertmanager", body, status=status, headers=bearer(token), **query)


def bursts_of(collector, name):
    """With their hosts, the oldest first."""
    listed = collector.get("bursts", limit=0).json()["bursts"]
    return [collector.get(f"bursts/{burst['id']}").json() for burst in reversed(listed)
            if burst["note"] == f"alert {name}"]


def hosts_of(collector, name):
    return [[host["host"] for host in burst["hosts"]] for burst in bursts_of(collector, name)]


@pytest.mark.parametrize("labels, host", [
    ({"host": "web-1"}, "web-1"),
    ({"nodename": "WEB-1"}, "web-1"),
    ({"hostname": "mixed"}, "Mixed"),
    ({"instance": "web-1:9100"}, "web-1"),
    ({"instance": "web-1.example.com.:9100"}, "web-1"),
    ({"instance": "https://web-1.example.com/health?a=b:1"}, "web-1"),
    ({"instance": "db:9100"}, "db.eu.example.com"),
    ({"instance": "cache.us:9100"}, "cache.us.example.com"),
    ({"instance": "10.0.0.5:9100"}, "10.0.0.5"),
    ({"instance": "[2001:DB8:0::1]:9100"}, "2001:db8::1"),
    ({"instance": "2001:db8::1"}, "2001:db8::1"),
    ({"node": "web-2", "instance": "web-1:8080"}, "web-2"),
    ({"host": "shop.example.com", "instance": "web-1:9113"}, "web-1"),
    ({"host": "web-*"}, "web-*"),
    ({"host": "*"}, None),
    ({"host": "web-."}, None),
    ({"host": "web-1\0x"}, None),
    ({"instance": "cache:9100"}, None),
    ({"instance": "db.us.example.com:9100"}, None),
    ({"instance": "10.0.0.6:9100"}, None),
    ({"job": "web-1"}, None)])
def test_labels_name_a_host(fleet, name, labels, host):
    answer = notify(fleet, alert(name, **labels)).json()
    started = [fleet.get(f"bursts/{burst}").json() for burst in answer["bursts"]]
    assert [one["host"] for burst in started for one in burst["hosts"]] == [host] * bool(host)
    assert (answer["firing"], answer["unmatched"], len(answer["warnings"])) == \
        (1, not host, not host)


def test_a_pod_names_its_node(fleet, name):
    def runs(host, minutes_ago, *names):
        start = anchor(time.time_ns() - minutes_ago * 60 * SECOND)
        Stream(host, origin=start).send(fleet, 0, pods=[pod("shop", one) for one in names])

    runs("web-1", 120, "ended")
    runs("web-2", 9, "moved")
    runs("web-1", 1, "cart", "moved")
    now = anchor(time.time_ns() - SECOND)
    for host in ("web-1", "web-2"):
        Stream(host, origin=now).send(fleet, 0, pods=[pod("shop", "twin")])
    for namespace, one, host in [("shop", "cart", "web-1"), ("shop", "moved", "web-1"),
                                 ("shop", "ended", "Mixed"), ("shop", "twin", "Mixed"),
                                 ("bank", "cart", "Mixed")]:
        own = f"{name} {namespace} {one}"
        notify(fleet, alert(own, namespace=namespace, pod=one, instance="Mixed:8080"))
        assert hosts_of(fleet, own) == [[host]], one


def test_a_team_finds_only_its_own_pods(fleet, name):
    Stream("web-2", origin=anchor(time.time_ns() - SECOND)).send(
        fleet, 0, pods=[pod("shop", "till"), pod("bank", "vault")])
    for namespace, one, unmatched in (("bank", "vault", 1), ("shop", "till", 0)):
        answer = notify(fleet, alert(name, namespace=namespace, pod=one), token="shop")
        assert answer.json()["unmatched"] == unmatched


def test_the_url_says_what_to_record(fleet, name):
    firing = alert(name, instance="web-1:9100", machine="web-2")
    notify(fleet, firing)
    notify(fleet, firing, label="machine", event=["page-faults", "cs"], period=7, offcpu=0,
           seconds="2m")
    notify(fleet, firing, frequency=499)
    waits = {"events": ["offcpu-time"]}
    assert [(burst["host"], burst["groups"], burst["seconds"], burst["ordered_by"])
            for burst in bursts_of(fleet, name)] == [
        (["web-1"], [{"frequency": 999}, waits], 30, "alertmanager"),
        (["web-2"], [{"events": ["page-faults", "cs"], "period": 7}], 120, "alertmanager"),
        (["web-1"], [{"frequency": 499}, waits], 30, "alertmanager")]


def test_a_host_gets_one_burst_each_time_that_an_alert_fires(fleet, name):
    first, second = alert(name, host="web-1"), alert(name, host="web-2")
    notify(fleet, alert(name, "resolved", host="Mixed"), first, seconds=0.1)
    burst, = bursts_of(fleet, name)
    fleet.delete(f"bursts/{burst['id']}")
    wait_until(lambda: fleet.get("span").json()["now"] > burst["end"], "the burst's end")
    assert notify(fleet, first, seconds=0.1).json()["bursts"] == []
    notify(fleet, first, second, alert(f"{name}\n2", host="web-1"), seconds=0.1)
    assert hosts_of(fleet, name) == [["web-1"], ["web-2"]]
    assert hosts_of(fleet, f"{name} 2") == [["web-1"]]

    notify(fleet, alert(name, host="web-1", since=ago(0)), second, seconds=0.1)
    assert hosts_of(fleet, name) == [["web-1"], ["web-2"], ["web-1"]]


def test_a_clock_that_is_ahead_repeats_nothing(fleet, name):
    for _ in range(2):
        notify(fleet, alert(name, host="web-1", since=ago(-7200)), seconds=3600)
    assert hosts_of(fleet, name) == [["web-1"]]


def test_senders_at_once_with_different_groups_start_each_host_once(fleet, name):
    alerts = [alert(name, host=host) for host in HOSTS]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: notify(fleet, *alerts[:count]), [2, 5, 10, 10]))
    assert sorted(sum(hosts_of(fleet, name), [])) == sorted(HOSTS)


def test_a_large_group_fits(fleet, name):
    alerts = [{**alert(name, instance=f"gone-{n}:9100"), "annotations": {"text": "\0é" * 120}}
              for n in range(5000)]
    answer = notify(fleet, *alerts, alert(name, host="web-1")).json()
    assert (answer["firing"], answer["unmatched"]) == (5001, 5000)
    assert "gone-0:9100" in answer["warnings"][0] and hosts_of(fleet, name) == [["web-1"]]


def test_a_token_reaches_only_its_hosts(fleet, name):
    alerts = alert(name, host="web-1"), alert(name, host="web-2")
    assert "control" in notify(fleet, *alerts, token="reader", status=403).error
    assert notify(fleet, *alerts, token="team").json()["unmatched"] == 1
    assert hosts_of(fleet, name) == [["web-2"]]


def test_what_cannot_pass_is_no_5xx_and_starts_nothing(fleet, name):
    good = json.dumps(alert(name, host="web-1"))
    for body in ("", "[]", "{}", '{"alerts": 1}', f'{{"alerts": [{good}, {{}}]}}',
                 f'{{"alerts": [{good}]', f'{{"alerts": [{good}]}} x'):
        assert "Alertmanager" in fleet.post("alertmanager", body.encode(), status=400).error
    assert "limit" in notify(fleet, alert(name, host="x" * (1 << 20)), status=422).error
    for query in ({"seconds": 0}, {"seconds": "2d"}, {"frequency": 9, "period": 9}, {"hz": 9}):
        notify(fleet, alert(name, host="web-1"), status=400, **query)
    assert hosts_of(fleet, name) == []


def test_without_room_the_sender_is_told_to_try_again(fleet, name):
    taken = []
    while (answer := fleet.post("bursts", b'{"host": ["web-2"], "groups": [{"period": 9}]}',
                                headers=bearer("team"))).status == 201:
        taken.append(answer.json()["id"])
    assert "limit" in notify(fleet, alert(name, host="web-2"), token="team", status=503).error
    for burst in taken:
        fleet.delete(f"bursts/{burst}")
    notify(fleet, alert(name, host="web-2"), token="team")
    assert hosts_of(fleet, name) == [["web-2"]]


@pytest.mark.slow
@pytest.mark.usefixtures("root", "tracefs")
def test_two_real_alertmanagers_and_a_real_agent(fleet, lab, name):
    (lab.directory / "token").write_text("all")
    recorder = lab.agent("real").start_recording(
        "--cpu-budget", 100, "--token-file", lab.directory / "token", "--chunk-seconds", 0.5,
        to=fleet, command=["sleep", "600"])
    wait_until(lambda: "real" in fleet.hosts(), "the agent")
    webhook = {"url": f"{fleet.url}/api/v1/alertmanager?frequency=499&seconds=1",
               "http_config": {"authorization": {"credentials": "pager"}}}
    pair = [Alertmanager(lab, webhook) for _ in range(2)]

    def send_and_await_repeats(*alerts):
        for one in pair:
            one.send(*alerts)
        for one, before in [(one, one.count("notifications_total")) for one in pair]:
            wait_until(lambda: one.count("notifications_total") >= before + 3, "repeats")

    firing = {"labels": {"alertname": name, "instance": "Real.example.com:9100"},
              "startsAt": ago(5)}
    send_and_await_repeats(firing)
    wait_until(lambda: bursts_of(fleet, name)[0]["state"] == "done", "the burst's end")
    send_and_await_repeats({"labels": {"alertname": name, "node": "web-1"}, "startsAt": ago(5)},
                           {**firing, "endsAt": ago(0)})

    assert hosts_of(fleet, name) == [["real"], ["web-1"]]
    host, = bursts_of(fleet, name)[0]["hosts"]
    assert host["state"] == "done" and {"events": ["cpu-clock"], "frequency": 499} in host["groups"]
    assert [one.count("notification_requests_failed_total") for one in pair] == [0, 0]
    recorder.stop(status=None)
