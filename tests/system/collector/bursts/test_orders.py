"""The collector's side of bursts, with agents that only speak its protocol."""

import json
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import wait_until
from harness.catalog import run
from harness.chunks import SECOND, Stream
from harness.orders import FASTER, FakeAgent, order, states, wait_for_agents
from harness.prometheus import Scrape

DAY = 86400 * SECOND


@pytest.fixture(scope="module")
def shared(module_lab):
    """Each test has hosts of its own."""
    return module_lab.collector()


def ns(text):
    return int(datetime.fromisoformat(text[:19] + "Z").timestamp()) * SECOND + int(text[20:29])


def show(collector, burst):
    return collector.get(f"bursts/{burst['id']}").json()


def listed(collector, **query):
    return [burst["id"] for burst in collector.get("bursts", **query).json()["bursts"]]


def let_time_pass(collector, burst, passed_ns):
    """As if it had been ordered so much earlier."""
    row = f"(SELECT id FROM bursts WHERE name = '{burst['id']}')"
    end = f"end_ns - {passed_ns}" if burst["end"] else "end_ns"
    run(collector, f"UPDATE bursts SET start_ns = start_ns - {passed_ns}, end_ns = {end},"
                   f" ordered_ns = ordered_ns - {passed_ns}, revision = 1 +"
                   f" (SELECT MAX(revision) FROM bursts) WHERE id = {row}")
    run(collector, f"UPDATE burst_hosts SET written_ns = written_ns - {passed_ns}"
                   f" WHERE burst = {row}")


def age_streams(collector, host, passed_ns):
    run(collector, f"UPDATE streams SET last_arrival = last_arrival - {passed_ns}"
                   f" WHERE host = (SELECT id FROM hosts WHERE name = '{host}')")


def test_a_burst_reaches_its_hosts_and_no_others(shared):
    one, two, test, other = (FakeAgent(shared, host, env=env) for host, env in [
        ("web-1", "prod"), ("web-2", "prod"), ("web-3", "test"), ("db-1", "prod")])
    for agent in (one, two, test, other):
        assert agent.poll() == []
        agent.begin_poll()
    wait_for_agents(shared, 4)

    groups = [{"frequency": 999}, {"events": ["offcpu-time"]}, {"events": ["cs"], "period": 10}]
    burst = order(shared, host=["web-*"], match='env="prod"', seconds=900.25, groups=groups,
                  note="slow <cart>")
    assert (burst["state"], burst["groups"], burst["note"]) == ("running", groups, "slow <cart>")
    assert (burst["ordered_by"], burst["ordered_from"]) == (None, "127.0.0.1")
    assert ns(burst["end"]) - ns(burst["start"]) == 900.25 * SECOND
    assert ns(burst["start"]) > ns(burst["ordered_at"])
    assert [host["host"] for host in burst["hosts"]] == ["web-1", "web-2"]
    for agent in (one, two):
        agent.answer()
        assert agent.orders == [{"id": burst["id"], "start_ns": ns(burst["start"]),
                                 "end_ns": ns(burst["end"]), "groups": groups}]
        assert re.fullmatch(r"\d+,\d+", agent.response.headers["Perfleet-Time"])
    wait_for_agents(shared, 2)
    assert Scrape(shared).value("perfleet_running_bursts", kind="timed") >= 1

    one.report(burst, "running", groups=FASTER, reason="lowered", started_ns=SECOND)
    two.report(burst, "refused", reason="cs is not allowed")
    shown = show(shared, burst)
    assert shown["counts"] == dict(waiting=0, running=1, done=0, refused=1, unreachable=0)
    assert shown["hosts"][0] == {"host": "web-1", "state": "running", "reason": "lowered",
                                 "groups": FASTER, "started": "1970-01-01T00:00:01.000000000Z",
                                 "ended": None}
    assert listed(shared, host="web-2") == listed(shared, match='env="prod",host=~"web.*"') \
        == [burst["id"]]
    assert listed(shared, host="web-3") == listed(shared, host="web-*", to="now-1h") == []

    one.begin_poll()
    cancelled = shared.delete(f"bursts/{burst['id']}").json()
    assert cancelled["state"] == "running" and cancelled["cancelled_from"] == "127.0.0.1"
    assert ns(cancelled["end"]) < ns(burst["end"])
    assert one.answer() == two.poll() == []  # the second was away at the cancel
    one.report(burst, "done")
    assert shared.delete(f"bursts/{burst['id']}").json() == show(shared, burst)
    assert show(shared, burst)["state"] == "cancelled"
    assert show(shared, burst)["cancelled_at"] == cancelled["cancelled_at"]

    for agent in (test, other):
        agent.connection.close()
    wait_for_agents(shared, 0)
    assert "no host" in order(shared, 404, host=["db-1"])
    scrape = Scrape(shared)
    assert scrape.value("perfleet_collector_requests_total", route="/api/v1/orders", code="200")
    durations = "perfleet_collector_request_duration_seconds_count"
    assert scrape.select(durations, route="/api/v1/orders/reports")
    assert not scrape.select(durations, route="/api/v1/orders")


def test_a_standing_rule_follows_the_hosts_that_match(shared):
    rule = order(shared, match='tier="canary"', seconds=None)
    assert (rule["end"], rule["seconds"], rule["hosts"]) == (None, None, [])
    late = FakeAgent(shared, "late", tier="canary")
    assert late.poll() == [rule["id"]] and "end_ns" not in late.orders[0]
    late.report(rule, "running")
    assert states(shared, rule) == {"late": "running"}
    late.labels["tier"] = "stable"
    assert late.poll() == []
    late.labels["tier"] = "canary"
    assert late.poll() == late.restart() == [rule["id"]]
    assert rule["id"] in listed(shared, from_="now", to="2100-01-01")


def test_a_host_that_falls_silent_does_not_wait_for_ever(shared):
    mute, killed, steady = (FakeAgent(shared, f"silent-{name}").upload()
                            for name in ("mute", "killed", "steady"))
    FakeAgent(shared, "silent-ended").upload(last=True)
    age_streams(shared, "silent-ended", 2 * 3600 * SECOND)  # two of its chunk lengths
    Stream("silent-imported").send(shared, 0)
    burst = order(shared, host=["silent-*"])
    killed.report(burst, "running")
    steady.report(burst, "running")
    assert sorted(states(shared, burst)) == ["silent-killed", "silent-mute", "silent-steady"]

    let_time_pass(shared, burst, 60 * SECOND)
    assert states(shared, burst) == {"silent-mute": "unreachable", "silent-killed": "running",
                                     "silent-steady": "running"}
    age_streams(shared, "silent-killed", DAY)
    assert states(shared, burst)["silent-killed"] == "unreachable"
    assert "no host" in order(shared, 404, host=["silent-killed"])

    let_time_pass(shared, burst, DAY)
    shown = show(shared, burst)
    assert shown["state"] == "done" and shown["counts"]["unreachable"] == 3
    assert ["stopped answering" in host["reason"] for host in shown["hosts"]] == [True, False, True]
    steady.report(burst, "done")
    assert states(shared, burst)["silent-steady"] == "done"
    wait_until(lambda: mute.restart() == [], "the order to be dropped")


def test_a_host_is_live_between_two_streams(shared):
    """Each burst ends a stream, and the next is unknown until its first chunk."""
    agent = FakeAgent(shared, "between", stage="old").upload(last=True)
    burst = order(shared, host=["between"])
    agent.report(burst, "running")
    let_time_pass(shared, burst, 60 * SECOND)
    assert states(shared, burst) == {"between": "running"}
    FakeAgent(shared, "between", stage="new").upload()
    assert "no host" in order(shared, 404, match='stage="old"')


def test_an_agent_that_is_killed_and_comes_back_with_other_labels_runs_no_rule(shared):
    rule = order(shared, match='ring="first"', seconds=None)
    for host in ("relabelled", "restarted"):
        FakeAgent(shared, host, ring="first").upload().report(rule, "running")
        age_streams(shared, host, DAY)
    let_time_pass(shared, rule, 60 * SECOND)
    FakeAgent(shared, "relabelled", ring="second").upload()
    FakeAgent(shared, "restarted", ring="first").upload()
    assert states(shared, rule) == {"relabelled": "unreachable", "restarted": "running"}


def test_a_host_is_done_when_all_its_agents_are(shared):
    first, second, third = (FakeAgent(shared, "several", name) for name in ("a", "b", "c"))
    first.poll()
    burst = order(shared, host=["several"])
    for agent, state, whole in [(third, "refused", "refused"), (first, "running", "running"),
                                (second, "running", "running"), (first, "done", "running"),
                                (second, "done", "done"), (first, "running", "running"),
                                (first, "done", "done")]:
        assert agent.restart() == [burst["id"]]
        agent.report(burst, state, reason="no BPF" if state == "refused" else None)
        assert states(shared, burst) == {"several": whole}
    assert show(shared, burst)["hosts"][0]["reason"] == "another agent of the host refused: no BPF"


@pytest.mark.parametrize("body, status, words", [
    ({"host": None}, 400, "the host pattern * for the whole fleet"),
    ({"host": [], "match": "{}"}, 400, "whole fleet"),
    ({"host": [], "match": 'env!="test"'}, 400, "whole fleet"),
    ({"host": "bad"}, 400, "host must be a list"),
    ({"host": ["a\n"]}, 400, "control character"),
    ({"host": ["a"] * 1001}, 422, "limit of 1000 patterns"),
    ({"host": ["nobody"]}, 404, "no host"),
    ({"hosts": ["bad"]}, 400, "unknown field 'hosts'; the fields are host,"),
    ({"match": 'env="'}, 400, "match: "),
    ({"match": 'comm="nginx"'}, 400, "comm is a key of samples"),
    ({"match": 'language="python"', "seconds": None}, 400, "language is a key of samples"),
    ({"match": 'field_fd="1"'}, 400, "key of samples"),
    ({"seconds": 0}, 400, "leave it out for a standing rule"),
    ({"seconds": "30"}, 400, "seconds must be a number"),
    ({"seconds": 1e300}, 400, "86400"),
    ({"groups": []}, 400, "groups must be a list"),
    ({"groups": [{}]}, 400, "groups[0]: asks for nothing"),
    ({"groups": [*FASTER, {"frequency": 1, "period": 1}]}, 400, "groups[1]: has both"),
    ({"groups": [{"frequency": 99.5}]}, 400, "whole number from 1 to 1000000"),
    ({"groups": [{"events": "cs"}]}, 400, "events must be a list"),
    ({"groups": [{"events": ["cs"], "command": "ls"}]}, 400, "unknown field 'command'"),
    ({"groups": [{"events": ["cs"] * 33}]}, 422, "limit of 32 events"),
    ({"note": "x" * 1025}, 422, "note is over the limit"),
])
def test_a_bad_order_is_refused_with_its_cause(shared, body, status, words):
    FakeAgent(shared, "bad").poll()
    assert words in order(shared, status, **{"host": ["bad"], **body})
    assert listed(shared, host="bad") == []


def test_other_bad_requests(shared):
    assert "not JSON" in shared.post("bursts", b"{", status=400).error
    assert "lacks agent" in shared.post("orders", b'{"host": "a"}', status=400).error
    assert "12 lower-case hex" in shared.get("bursts/7", status=400).error
    shared.get(f"bursts/{'0' * 12}", status=404)
    shared.delete(f"bursts/{'0' * 12}", status=404)
    FakeAgent(shared, "stray").report({"id": "0" * 12}, "done")
    FakeAgent(shared, "stray").report({"id": "0" * 12}, "unreachable", status=400)
    body = json.dumps({"host": ["*"], "groups": FASTER}).encode()
    for proxied in [{"X-Forwarded-For": "192.0.2.1"},
                    {"Origin": "https://profiles.example", "Sec-Fetch-Site": "same-origin"}]:
        assert "order or cancel" in shared.post("bursts", body, headers=proxied, status=403).error


def test_a_label_with_the_name_of_a_key_chooses_hosts(shared):
    agent = FakeAgent(shared, "labelled", wait="long").upload()
    assert [order(shared, match='wait="long"')["id"]] == agent.poll()


def test_more_agents_than_one_network_thread_takes(shared):
    agents = [FakeAgent(shared, f"many-{number:03}") for number in range(530)]
    agents[0].poll()
    for agent in agents:
        agent.tag = agents[0].tag
        agent.begin_poll()
    wait_for_agents(shared, len(agents))
    burst = order(shared, host=["many-*"])
    assert len(burst["hosts"]) == len(agents)
    assert {agent.answer()[0] for agent in agents} == {burst["id"]}
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda agent: agent.report(burst, "done"), agents[:100]))
    assert show(shared, burst)["counts"]["done"] == 100


def test_a_poll_that_closes_its_sending_side_gets_its_answer(shared):
    agent = FakeAgent(shared, "half")
    agent.poll()
    agent.begin_poll().connection.sock.shutdown(socket.SHUT_WR)
    assert agent.answer() == []


def test_the_record_survives_a_restart_and_is_bounded(lab):
    collector = lab.collector()
    agent, gone = (FakeAgent(collector, host).upload() for host in ("web-1", "web-2"))
    ancient, old, running = (order(collector, host=["*"]) for _ in range(3))
    rule = order(collector, host=["*"], seconds=None)
    agent.report(old, "done")
    for burst, days in [(ancient, 91), (old, 89), (rule, 91)]:
        let_time_pass(collector, burst, days * DAY)
    run(collector, f"UPDATE hosts SET last_seen = last_seen - {91 * DAY} WHERE name = 'web-2'")
    wait_until(lambda: agent.restart() == [rule["id"], running["id"]], "the book to be read")
    agent.begin_poll()
    wait_for_agents(collector, 1)
    collector.restart()
    agent.answer(503)

    wait_until(lambda: ancient["id"] not in listed(collector), "retention")
    assert listed(collector) == [rule["id"], running["id"], old["id"]]
    assert listed(collector, limit=1) == [rule["id"]]
    assert agent.restart() == [rule["id"], running["id"]]
    assert list(states(collector, rule)) == ["web-1"]

    def counts():
        return {state: count for state, count in
                collector.get("bursts").json()["bursts"][-1]["counts"].items() if count}

    assert len(run(collector, "SELECT 1 FROM bursts WHERE counts IS NOT NULL")) == 1
    assert counts() == {"done": 1, "unreachable": 1}
    gone.report(old, "done")
    assert counts() == {"done": 2}
    collector.delete("hosts/web-2")
    assert counts() == {"done": 1} and list(states(collector, running)) == ["web-1"]
    assert "warning" not in collector.process.stderr


def test_running_bursts_have_a_limit(collector):
    rules = [order(collector, host=["web-1"], seconds=None)["id"] for _ in range(256)]
    assert "limit of 256" in order(collector, 422, host=["web-1"], seconds=None)
    assert FakeAgent(collector, "web-1").poll() == rules
    assert listed(collector, limit=0) == rules[::-1]
    collector.delete(f"bursts/{rules[0]}")
    order(collector, host=["web-1"], seconds=None)


def test_waiting_agents_leave_all_connections_to_the_others(lab):
    collector = lab.collector("--max-connections", 4)
    agents = [FakeAgent(collector, f"web-{number}") for number in range(5)]
    agents[0].poll()  # only once: a connection counts until the collector has seen it close
    for count, agent in enumerate(agents[:4], start=1):
        agent.tag = agents[0].tag
        agent.begin_poll()
        wait_for_agents(collector, count)
    agents[4].begin_poll().answer(429)
    agents[4].upload()
    burst = order(collector, host=["*"])
    assert [agent.answer() for agent in agents[:4]] == [[burst["id"]]] * 4


def test_agents_that_ask_the_time_between_polls_take_no_connection_of_the_others(lab):
    collector = lab.collector("--max-connections", 4)
    agents = [FakeAgent(collector, f"web-{number}") for number in range(4)]
    for agent in agents:
        assert agent.begin_poll().connection.getresponse().read()
    for agent in agents:
        agent.connection.request("GET", "/api/v1/clock")
        assert agent.connection.getresponse().status == 200
    collector.get("bursts", status=200)
    for agent in agents:
        agent.connection.close()


def test_waiting_agents_give_way_when_descriptors_are_short(lab):
    collector = lab.collector(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160)))
    assert "room for 80 connections" in collector.process.stderr
    first = FakeAgent(collector, "first")
    first.poll()
    agents = [FakeAgent(collector, f"web-{number}") for number in range(60)]
    for agent in agents:
        agent.tag = first.tag
        agent.begin_poll()
    wait_for_agents(collector, 60)

    def waiting():
        return Scrape(collector, part="collector").value("perfleet_collector_waiting_agents")

    kept = []
    for count in range(1, 61):
        kept.append(collector.connect())
        kept[-1].request("GET", "/api/v1/clock")
        assert kept[-1].getresponse().status == 200
        wait_until(lambda: waiting() + count <= 72, "agents to give way")
    agents[0].answer(429)
    for connection in kept + [agent.connection for agent in agents]:
        connection.close()
