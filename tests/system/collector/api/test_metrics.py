"""/metrics and the alert rules, against promtool and a real Prometheus."""

import re
import signal
import sqlite3
import time
from pathlib import Path

import pytest

from harness import ROOT, SYSCALL_EVENT, machine, wait_until, workload
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, anchor, send_noise
from harness.prometheus import Prometheus, Scrape
from harness.s3 import BUCKET
from harness.s3_mock import MockS3

RULES = ROOT / "deploy/prometheus/alerts.yml"
CHUNKS = "/api/v1/streams/*/chunks/*"
STRANGE = 'a "b" \\n {c="d"} é'


def live(host="alpha", **fields):
    return Stream(host, **{"imported": False, "boot_id": "boot", **fields})


def promtool(processes, *args, **options):
    return processes.run([machine.require_program("promtool"), *args], **options)


def check_format(lab, scrape):
    (lab.directory / "metrics").write_text(scrape.text)
    with open(lab.directory / "metrics") as text:
        assert promtool(lab.processes, "check", "metrics", stdin=text).stderr == ""


def test_delivered_and_lost_add_up_to_what_was_produced(lab, collector, agent, processes, tracefs):
    calls = processes.start_gated(workload("syscalls", 50_000))
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "-m", 1, "-p", calls.pid, to=collector)
    recorder.freeze()
    calls.open_gate().wait()
    recorder.signal(signal.SIGCONT)
    recorder.wait()

    scrape = Scrape(collector)
    check_format(lab, scrape)
    alpha = scrape.agent("alpha")
    assert alpha["lost_events_total"] == collector.stats()["loss"]["lost_events"] > 0
    assert alpha["samples_total"] + alpha["lost_events_total"] == 50_000
    assert alpha["recording"] == 0 and alpha["chunk_interval_seconds"] == 10
    assert alpha["cpu_seconds_total"] > 0 and alpha["resident_memory_bytes"] > 1 << 20
    assert abs(alpha["clock_offset_seconds"]) <= alpha["clock_error_seconds"] + 0.001
    assert 0 <= time.time() - alpha["last_seen_timestamp_seconds"] < 90
    assert set(alpha) == set(re.findall(r"^# TYPE perfleet_agent_(\w+)", scrape.text, re.M))


def test_counters_count_once_and_never_fall(lab):
    collector = lab.collector()
    stream = live()
    lossy = stream.events(7)
    lossy[0]["chunk"].update(lost_events=3, lost_samples=2)
    sideband = {**lossy[0], "name": "dummy", "internal": True}

    def counts():
        alpha = Scrape(collector).agent("alpha")
        return [alpha[name] for name in [
            "samples_total", "lost_events_total", "lost_samples_total", "dropped_samples_total",
            "recovered_samples_total", "missing_chunks"]]

    for _ in range(2):
        stream.send(collector, 3)
        stream.send(collector, 3, dropped=True)
        stream.send(collector, 0, dropped=True, events=lossy)
        stream.send(collector, 1, samples=5, dropped=True)
        assert counts() == [10, 3, 2, 12, 0, 1]
    stream.send(collector, 1, samples=5)
    stream.send(collector, 2)
    live().send(collector, 0, dropped=True, events=[sideband])
    Stream().send(collector, 0, dropped=True, events=lossy)
    assert counts() == [25, 3, 2, 12, 5, 0]

    collector.args += ["--retain", "1s"]
    collector.restart()
    wait_until(lambda: collector.samples() == 0, "retention")
    assert counts() == [25, 3, 2, 12, 5, 0]


def test_absurd_counts_and_figures_do_no_harm(lab, collector):
    stream = live()
    for number in range(3):
        stream.send(collector, number, samples=0, dropped=True, events=[
            {**event, "chunk": {**event["chunk"], "samples": 2**63 - 1}}
            for event in stream.events(0)])
    stream.send(collector, 3, status={"spool_bytes": "1\nx 2", "rss_bytes": 1e300,
                                      "version": "1\n2"})
    scrape = Scrape(collector)
    check_format(lab, scrape)
    assert "spool_bytes" not in scrape.agent("alpha")
    assert scrape.agent("alpha")["samples_total"] == 10
    assert 0 <= scrape.agent("alpha")["dropped_samples_total"] <= 2**62
    assert scrape.value("perfleet_agent_info", version="1\n2") == 1


def test_a_second_agent_does_not_disturb_the_figures_of_the_first(collector):
    def shown_after(stream, number, cpu_seconds, **fields):
        stream.send(collector, number, status={"cpu_seconds": cpu_seconds}, **fields)
        return Scrape(collector).agent("alpha")["cpu_seconds_total"]

    later = {**anchor(ORIGIN_WALL_NS + 1), "perf_ns": 1, "boot_ns": 1}
    service, visitor, successor = live(), live(origin=later), live(origin=later)
    assert [shown_after(service, 0, 100), shown_after(visitor, 1, 1), shown_after(service, 1, 101),
            shown_after(visitor, 2, 2, last=True), shown_after(service, 2, 102)] == [
        100, 100, 101, 101, 102]
    # The service was killed, and is given up after two chunk intervals.
    assert shown_after(successor, 5, 3) == 3


def test_only_the_newest_recording_says_whether_a_host_records(collector):
    def recording():
        return {sample.labels["host"]: sample.value
                for sample in Scrape(collector).select("perfleet_agent_recording")}

    Stream("imported").send(collector, 0)
    live().send(collector, 0)
    assert recording() == {"alpha": 1}
    live().send(collector, 0, last=True, end_ns=2 * SECOND)
    assert recording() == {"alpha": 0}

    before = Scrape(collector).agent("alpha")
    Stream().send(collector, 9)
    assert Scrape(collector).agent("alpha") == before


def test_requests_and_storage_are_counted(lab, collector):
    check_format(lab, Scrape(collector))
    stream = Stream()
    for number in range(3):
        stream.send(collector, number)
    collector.put(stream.path(3), b"junk", status=400)
    for number in range(3):
        collector.request(f"X{number}", f"/nowhere/{number}", status=404)

    scrape = Scrape(collector)
    check_format(lab, scrape)
    assert {(s.labels["route"], s.labels["code"]): s.value
            for s in scrape.select("perfleet_collector_requests_total")} == {
        ("/metrics", "200"): 1, (CHUNKS, "200"): 3, (CHUNKS, "400"): 1, ("other", "404"): 3}
    assert scrape.value("perfleet_collector_received_bytes_total", route=CHUNKS) == sum(
        len(stream.chunk(number)) for number in range(3)) + 4
    duration = "perfleet_collector_request_duration_seconds"
    buckets = [sample.value for sample in scrape.select(f"{duration}_bucket", route=CHUNKS)]
    assert buckets == sorted(buckets) and buckets[-2:] == [4, 4]
    assert 0 < scrape.value(f"{duration}_sum", route=CHUNKS) < 90
    assert scrape.value("perfleet_stored_samples") == 30
    assert scrape.value("perfleet_collector_connections") >= 1

    collector.compact()
    scrape = Scrape(collector)
    assert scrape.value("perfleet_compaction_lag_seconds") == 0
    segment, = collector.objects("segments")
    assert {s.labels["kind"]: s.value for s in scrape.select("perfleet_stored_bytes")} == {
        "packs": 0, "segments": len(segment.read_bytes()), "sums": 0, "symbols": 0,
        "rollups": sum(len(file.read_bytes()) for file in collector.objects("rollups"))}

    assert scrape.value("process_cpu_seconds_total") == pytest.approx(
        collector.process.cpu_seconds(), abs=0.1)


def test_a_large_fleet_is_listed_whole_or_in_parts(lab, collector):
    hosts = [f"{'web' if number % 3 else 'db'}-{number:0200}" for number in range(90)]
    for host in hosts:
        live(host, labels={"role": host[:2]}).send(collector, 0, dropped=True)

    def listed(**query):
        scrape = Scrape(collector, **query)
        dropped = scrape.select("perfleet_agent_dropped_samples_total")
        return sorted(s.labels["host"] for s in dropped), "process_cpu" in scrape.text

    check_format(lab, Scrape(collector))
    assert len(Scrape(collector).text) > 200_000
    assert listed() == (sorted(hosts), True)
    assert listed(part="collector") == ([], True)
    assert listed(part="agents", host="db-*") == (hosts[::3], False)
    assert listed(part=" Agents", match='{role="db"}') == (hosts[::3], False)
    assert listed(part="agents", host="none") == ([], False)
    assert "collector, agents" in collector.get("/metrics", part="agent", status=400).error


def test_a_catalog_that_fails_is_a_figure(data_directory, collector):
    live().send(collector, 0)
    with sqlite3.connect(collector.data / "catalog.db") as catalog:
        catalog.execute("ALTER TABLE objects RENAME TO away")
    catalog.close()
    scrape = Scrape(collector)
    assert scrape.value("perfleet_collector_catalog_up") == 0
    assert scrape.value("process_resident_memory_bytes") > 0


def test_the_manual_lists_every_metric(lab):
    mock = lab.enter_context(MockS3())
    collector = lab.collector("--objects", f"s3://{BUCKET}", env=mock.env())
    send_noise(collector, live(), 0)
    scrape = Scrape(collector)
    check_format(lab, scrape)
    assert scrape.value("perfleet_collector_s3_requests_total", kind="put") == len(mock.objects)
    assert scrape.value("perfleet_collector_s3_sent_bytes_total") == sum(
        map(len, mock.objects.values()))

    served = set(re.findall(r"^# TYPE (\w+)", scrape.text, re.M))
    manual = set(re.findall(r"`(\w+)[`{]", (ROOT / "docs/reference/metrics.md").read_text()))
    assert {name for name in served
            if not {name, re.sub("perfleet_(agent|collector)_", "", name)} & manual} == set()
    assert set(re.findall(r"(?<!:)perfleet_\w+", RULES.read_text())) <= served


def test_prometheus_scrapes_with_a_token_and_alerts_on_a_drop(lab, tmp_path):
    (tmp_path / "tokens").write_text("read reader\ningest writer\n")
    (tmp_path / "token").write_text("reader\n")
    collector = lab.collector("--tokens", tmp_path / "tokens")
    collector.get("/metrics", status=401)
    collector.headers = {"Authorization": "Bearer writer"}
    collector.get("/metrics", status=403)
    stream = live(STRANGE, labels={"job": STRANGE})
    stream.send(collector, 0, status={"spool_bytes": 8192})
    live("sound").send(collector, 0, status={"spool_bytes": 0})

    prometheus = Prometheus(lab.processes, tmp_path, {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "perfleet", "authorization": {"credentials_file": "token"},
                            "static_configs": [{"targets": [f"127.0.0.1:{collector.port}"]}]}]})
    assert wait_until(lambda: prometheus.by_host("perfleet_agent_spool_bytes"), "a scrape") == {
        STRANGE: 8192, "sound": 0}
    # A scrape that takes over its second would hide the series from a plain query.
    info, = prometheus.get("query", query='perfleet_agent_info{label_job!=""}[5m]')["result"]
    assert (info["metric"]["job"], info["metric"]["label_job"]) == ("perfleet", STRANGE)

    def alerts():
        """Without the alert that any other program raises by writing to the same disk."""
        return [alert for alert in prometheus.get("alerts")["alerts"]
                if alert["labels"]["alertname"] != "PerfleetDiskFillingUp"]

    assert alerts() == []

    stream.send(collector, 1, dropped=True)
    alert, = wait_until(alerts, "an alert")
    assert alert["labels"] == {"alertname": "PerfleetHostDroppedChunks", "host": STRANGE,
                               "severity": "warning"}


def test_alert_rules(processes):
    promtool(processes, "check", "rules", "--lint-fatal", RULES)
    promtool(processes, "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_an_idle_agent_is_not_silent(collector, agent):
    def alpha():
        return Scrape(collector).agent("alpha")

    agent.start_recording("--chunk-seconds", 0.1, to=collector, command=["sleep", 600])
    started = time.time()
    wait_until(lambda: alpha().get("last_seen_timestamp_seconds", 0) > started + 1, "chunks")
    assert alpha()["recording"] == 1
