"""perfleet burst, bursts and cancel."""

import json
import re
import signal
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import wait_until, workload
from harness.crafted import Event, Recording
from harness.orders import FakeAgent, bearer
from harness.programs import CLIENT
from harness.terminal import Terminal

WAITS = {"events": ["offcpu-time"]}


@pytest.fixture(scope="module")
def fleet(module_lab):
    directory = module_lab.new_directory("tokens")
    (directory / "tokens").write_text("oncall: read,ingest,control all\nread reader\n")
    for token in ("all", "reader"):
        (directory / token).write_text(token)
    collector = module_lab.collector("--tokens", directory / "tokens")
    collector.headers, collector.token_file = bearer("all"), directory / "all"
    for host in ("web.1", "web-1", "web-2", "db"):
        FakeAgent(collector, host, env="prod").upload()
    return collector


def environment(collector):
    return {"PERFLEET_COLLECTOR": collector.url, "PERFLEET_TOKEN_FILE": collector.token_file}


@pytest.fixture
def client(lab, fleet):
    return lambda *args: lab.processes.start([CLIENT, *args], env=environment(fleet))


def announced(process):
    return {"id": process.wait_for(r"burst ([0-9a-f]{12}) on")[1]}


def current(collector, burst):
    return collector.get(f"bursts/{burst['id']}").json()


@pytest.mark.parametrize("flags, groups", [
    ("", [{"frequency": 999}]),
    ("--trace-offcpu", [WAITS]),
    ("-F 499 --trace-offcpu", [{"frequency": 499}, WAITS]),
    ("-e cs,faults", [{"events": ["cs,faults"]}]),
    ("-e cpu-clock -F max", [{"events": ["cpu-clock"], "frequency": 1000000}]),
    ("-e cycles -f 10 -e cpu-clock -c 1 -e cs --group a,b",
     [{"events": ["cycles"], "frequency": 10}, {"events": ["cpu-clock"], "frequency": 10},
      {"events": ["cs"], "period": 1}, {"events": ["{a,b}"], "period": 1}])])
def test_speeds_apply_as_on_the_agents_command_line(fleet, client, flags, groups):
    ordered = client("burst", "-m", '{env="prod"}', "-m", 'host!~"w.*"', "--detach",
                     *flags.split()).wait()
    burst = current(fleet, {"id": ordered.stdout.strip()})
    assert (burst["groups"], burst["seconds"]) == (groups, 30)
    assert [host["host"] for host in burst["hosts"]] == ["db"]


@pytest.mark.parametrize("flags, status, words", [
    ("-F 99", 2, "--host"),
    ("-H db -F 9 -e cs -c 1", 2, "a speed applies to no event"),
    ("-H db --for 0", 2, "--standing"),
    ("-H db --for 1s --standing", 2, "not both"),
    ("-H db -m comm='x'", 2, "whole hosts"),
    ("-H nobody", 1, "no host")])
def test_a_wrong_call_orders_nothing(fleet, client, flags, status, words):
    before = fleet.get("bursts", limit=0).json()["bursts"]
    assert words in client("burst", *flags.split()).wait(status).stderr
    assert len(fleet.get("bursts", limit=0).json()["bursts"]) == len(before)


def test_a_reader_is_told_which_role_it_takes(fleet, client):
    refused = client("burst", "-H", "db", "--token-file", fleet.token_file.with_name("reader"))
    assert "needs a token with the role control" in refused.wait(1).stderr


def test_the_report_is_of_the_hosts_that_ran_and_of_the_bursts_time(lab, fleet, client):
    following = client("burst", "-H", "web*", "--for", "1h", "--by", "host,comm")
    burst = current(fleet, announced(following))
    for host in ("web-1", "web-2"):
        FakeAgent(fleet, host).report(burst, "refused", reason="it lacks --allow-remote")
    runner = FakeAgent(fleet, "web.1")
    runner.report(burst, "running", started_ns=1, reason="lowered to 300 Hz")
    following.wait_for(r"1 running, 2 refused; \d+s left\n")
    for host, command, at in (("web.1", "during", burst["start"]), ("web.1", "before", "now-1m"),
                              ("web-1", "refuser", burst["start"])):
        recording = Recording(Event("cycles"))
        recording.comm(7, command)
        for _ in range(20):
            recording.sample(7, [0x1000])
        lab.agent(host).import_file(recording.write(lab.directory / f"{command}.data"), "--at", at,
                                    "--token-file", fleet.token_file, to=fleet)
    wait_until(lambda: fleet.get("span").json()["now"] > fleet.get("span").json()["to"], "time")

    following.signal(signal.SIGINT)
    wait_until(lambda: current(fleet, burst)["cancelled_by"] == "oncall", "the cancelling")
    following.wait_for("cancelled; waiting")
    assert not following.stdout
    runner.report(burst, "done", started_ns=1, reason="lowered to 290 Hz")
    following.wait(-signal.SIGINT)

    assert re.search(r"100\.00% .*web\.1 +during", following.stdout)
    assert not re.search("before|refuser", following.stdout)
    assert re.findall("web.1: lowered.*", following.stderr) == ["web.1: lowered to 300 Hz"]
    assert re.search("web-1.* refused: it lacks --allow-remote", following.stderr)
    assert "\x1b" not in following.stderr
    link = parse_qs(urlsplit(re.search(r"on the page: (\S+)", following.stderr)[1]).query)
    assert link.pop("burst") == [burst["id"]]
    assert fleet.samples_by("comm", **link) == {"during": 20}


def test_a_terminal_has_one_line_of_counts_and_all_refusing_is_a_failure(lab, fleet):
    terminal = Terminal(lab, [CLIENT, "burst", "-H", "db", "--for", "1h"], **environment(fleet))
    terminal.wait_for(r"(\r\x1b\[K1 waiting; \d+s left){2}")
    burst = {"id": re.search("burst ([0-9a-f]{12})", terminal.text)[1]}
    FakeAgent(fleet, "db").report(burst, "refused", reason="no \u202eway")
    assert re.search(r"db refused: no .way\n(.*\n)*.*no host ran", terminal.wait(1))
    assert "\u202e" not in terminal.text and current(fleet, burst)["state"] == "cancelled"


def test_a_standing_rule_is_listed_shown_and_cancelled(fleet, client):
    ordering = client("burst", "-H", "web-2", "-c", 5, "--standing", "--note", "a \u202ecanary")
    rule = announced(ordering)
    FakeAgent(fleet, "web-2").report(rule, "running", started_ns=1, reason="slower",
                                     groups=[{"events": ["cs"], "period": 50}])
    assert ordering.wait().stdout == f"{rule['id']}\n"
    assert f"perfleet cancel {rule['id']}" in ordering.stderr

    assert re.search(rf"{rule['id']} +running +\S+ +standing +oncall \(127\.0\.0\.1\) +web-2"
                     r" +period 5 +1 running +a \?canary\n", client("bursts").wait().stdout)
    assert rule["id"] not in client("bursts", "-H", "db", "--format", "ids").wait().stdout
    assert re.search(r"\nweb-2 +running .* cs at period 50 +slower\n",
                     client("bursts", rule["id"]).wait().stdout)

    assert "12 lower-case" in client("cancel", rule["id"], "../hosts").wait(2).stderr
    assert current(fleet, rule)["end"] is None
    assert "is cancelled" in client("cancel", rule["id"]).wait().stderr
    shown = json.loads(client("bursts", rule["id"], "--format", "json").wait().stdout)
    assert shown["cancelled_by"] == "oncall"


@pytest.mark.usefixtures("root", "tracefs")
def test_a_real_agent_gives_both_reports(lab, collector):
    recorder = lab.agent("real").start_recording(
        "--chunk-seconds", 0.5, "--cpu-budget", 100, to=collector, command=workload("stall", 600))
    wait_until(collector.hosts, "the agent")
    printed = lab.processes.run([CLIENT, "burst", "-H", "real", "-F", 499, "--trace-offcpu",
                                 "--for", "1s", "--collector", collector.url])
    recorder.stop(status=None)
    assert re.findall("of event '(.*)'", printed.stdout) == ["cpu-clock", "offcpu-time"]
    assert re.search(r"% +\d+ +stall ", printed.stdout) and "1 done" in printed.stderr


def test_the_client_outlasts_a_restart_of_the_collector(lab, collector):
    agent = FakeAgent(collector, "db").upload()
    following = lab.processes.start([CLIENT, "burst", "-H", "db", "--collector", collector.url])
    burst = announced(following)
    agent.report(burst, "running", started_ns=1)
    collector.stop()
    following.wait_for("trying again")
    collector.start()
    collector.delete(f"bursts/{burst['id']}")
    agent.report(burst, "done", started_ns=1)
    assert "was cancelled by 127.0.0.1" in following.wait().stderr
