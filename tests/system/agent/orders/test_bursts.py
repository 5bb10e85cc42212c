"""Real agents carry out bursts, on workloads whose CPU time and calls are known."""

import os
import re
import resource
import shutil
import signal
import ssl
import sys
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from subprocess import PIPE

import pytest
from pytest import approx

from harness import AGENT, SYSCALL_EVENT, machine, spooled, wait_until, workload
from harness.fake_pmu import FakePmu
from harness.orders import bearer, order
from harness.proxy import Answer
from harness.ticker import USEFUL_ERROR
from harness.tls import make_certificate

pytestmark = pytest.mark.usefixtures("root")

OFFCPU = {"events": ["offcpu-time"]}
AMPLE = ("--cpu-budget", 100)
SECOND = 10**9


@pytest.fixture(scope="module")
def collector(module_lab):
    return module_lab.collector()


def unix_ns(text):
    return int(datetime.fromisoformat(text).timestamp() * SECOND)


class Host:
    """An agent that records one process, under a name of its own."""

    def __init__(self, lab, collector, process, *args, to=None, agent=None, **options):
        self.collector = collector
        self.agent = agent or lab.agent(lab.new_directory("host").name, **options)
        self.name = self.agent.host
        self.process = process
        self.recorder = self.agent.start_recording(*args, "-p", process.pid, "--chunk-seconds", 0.5,
                                                   to=to or collector)
        wait_until(lambda: self.name in collector.hosts(), "the first chunk")

    def order(self, *groups, **body):
        return order(self.collector, host=[self.name], groups=groups, **body)

    def row(self, burst):
        rows = self.collector.get(f"bursts/{burst['id']}").json()["hosts"]
        return rows[0] if rows else {"state": "waiting", "reason": None}

    def wait(self, burst, state, reason=None):
        def reached():
            row = self.row(burst)
            assert row["state"] != "refused" or state in ("refused", "running again"), row
            return row["state"] == state.split()[0] and (
                not reason or reason in (row["reason"] or "")) and row
        return wait_until(reached, f"the state {state}")

    def run(self, *groups, **body):
        burst = self.order(*groups, **body)
        self.wait(burst, "running")
        return burst

    def cancel(self, burst):
        self.collector.delete(f"bursts/{burst['id']}")
        return self.wait(burst, "done")

    def speeds(self, burst):
        return {event: group.get("frequency") or group.get("period")
                for group in self.row(burst)["groups"] or [] for event in group["events"]}

    def totals(self, count, **query):
        events = self.collector.stats(host=self.name, names=0, **query)["events"]
        return Counter({event["name"]: event[count] for event in events})

    def reload(self, config, text):
        before = self.recorder.stderr.count("reloaded")
        config.write_text(text)
        self.recorder.signal(signal.SIGHUP)
        wait_until(lambda: self.recorder.stderr.count("reloaded") > before, "a reload")

    def kernel_objects(self):
        """The descriptors of counters and of BPF objects."""
        kinds = Counter()
        for fd in Path(f"/proc/{self.recorder.pid}/fd").iterdir():
            try:
                kinds.update(re.findall(r"anon_inode:(bpf.*|\[perf_event\])", os.readlink(fd)))
            except FileNotFoundError:
                pass
        return kinds


@pytest.fixture
def sleeper(processes):
    return processes.start(["sleep", "600"])


def start_frozen(processes, *argv):
    process = processes.start(workload(*argv))
    wait_until(lambda: process.cpu_seconds() > 0)
    process.freeze()
    return process


def spend(process, seconds):
    """Lets a frozen process use that much CPU time."""
    until = process.cpu_seconds() + seconds
    process.signal(signal.SIGCONT)
    wait_until(lambda: process.cpu_seconds() >= until, "CPU time")
    process.freeze()


def test_a_burst_counts_cpu_time_once_loses_nothing_and_leaves_nothing(lab, collector):
    busy = start_frozen(lab.processes, "split", 600)
    napper = lab.processes.start(workload("syscalls", 10**9, 1, 0.004))
    host = Host(lab, collector, busy, *AMPLE, "-p", napper.pid)
    before, objects = busy.cpu_seconds(), host.kernel_objects()
    spend(busy, 0.3)
    burst = host.run({"frequency": 999}, OFFCPU)
    assert host.speeds(burst) == {"cpu-clock": 999, "offcpu-time": None}
    assert host.kernel_objects() != objects
    spend(busy, 0.5)
    row = host.cancel(burst)
    assert row["reason"] is None

    # Nothing has to be waited for: "done" says that all of it has arrived.
    during = collector.stats(host=host.name, from_=row["started"], to=row["ended"],
                             match='comm="split"')["events"]
    during = {event["name"]: event for event in during}
    assert during["cpu-clock"]["samples"] == approx(510, rel=0.25)
    length = unix_ns(row["ended"]) - unix_ns(row["started"])
    both = during["cpu-clock"]["period"] + during["offcpu-time"]["period"]
    assert both == approx(length, rel=0.1), "the time of its one thread"
    wait_until(lambda: host.kernel_objects() == objects, "the burst's objects to be freed")
    spend(busy, 0.3)
    host.recorder.stop()
    assert host.totals("period", match='comm="split"')["cpu-clock"] == approx(
        (busy.cpu_seconds() - before) * SECOND, rel=0.15)
    assert not +host.totals("lost_events")
    assert re.search(rf"burst {burst['id']} \(for .*\) records offcpu-time, cpu-clock at 999 Hz",
                     host.recorder.stderr)


def test_the_usual_recording_misses_no_call_as_bursts_come_and_go(lab, collector, tracefs):
    shell = lab.processes.start(
        ["sh", "-c", 'echo ready; read line; n=0; until [ -e "$0" ]; do "$@"; n=$((n + 1)); done;'
         'echo "runs $n"; read line', lab.directory / "stop", *workload("syscalls", 20, 1, 0.002)],
        stdin=PIPE)
    shell.wait_for("ready", "stdout")
    host = Host(lab, collector, shell, *AMPLE, "-e", SYSCALL_EVENT, "--filter", "pid == 0")
    shell.open_gate()
    burst = host.run({"frequency": 500}, {"events": [SYSCALL_EVENT], "period": 10}, OFFCPU)
    assert host.speeds(burst) == {"cpu-clock": 500, SYSCALL_EVENT: 1, "offcpu-time": None}
    wait_until(lambda: host.totals("samples", from_=burst["start"])[SYSCALL_EVENT], "calls")
    row = host.cancel(burst)
    assert "keeps period 1" in row["reason"]
    (lab.directory / "stop").touch()
    runs = int(shell.wait_for(r"runs (\d+)\n", "stdout")[1])
    host.recorder.stop()
    assert host.totals("samples")[SYSCALL_EVENT] == 20 * runs > 0
    during = collector.stats(host=host.name, from_=row["started"], to=row["ended"],
                             event=SYSCALL_EVENT)["events"]
    assert [event["filters"] for event in during] == [["pid == 0"]]


def test_a_host_with_a_wrong_clock_starts_and_ends_by_fleet_time(lab, collector, sleeper,
                                                                 libfaketime):
    host = Host(lab, collector, sleeper, env={"LD_PRELOAD": libfaketime, "FAKETIME": "+1h"})
    burst = host.order({"frequency": 200}, seconds=600)
    row = host.wait(burst, "running")
    assert unix_ns(burst["start"]) <= unix_ns(row["started"]) <= time.time_ns() + USEFUL_ERROR
    host.recorder.stop()
    assert host.row(burst)["state"] == "done" and host.row(burst)["reason"] == "the agent stopped"


def test_without_the_collector_a_burst_ends_and_a_rule_lasts(lab, sleeper):
    collector = lab.collector()
    host = Host(lab, collector, sleeper, *AMPLE)
    rule = host.run({"frequency": 300}, seconds=None)
    for seconds in (1, 4, 16):
        burst = host.order({"frequency": 200}, seconds=seconds)
        host.recorder.wait_for(rf"burst {burst['id']} .*(records cpu-clock at 200 Hz|is refused)")
        with collector.process.frozen():
            if re.search(rf"{burst['id']} .*(has ended|is refused)", host.recorder.stderr):
                continue  # on a busy machine, it was over too soon
            host.recorder.wait_for(rf"burst {burst['id']} .*has ended")
            wait_until(lambda: spooled.speeds(spooled.envelopes(host.agent)[-1]) ==
                       {"cpu-clock": "300 Hz"}, "a chunk at the rule's speed")
            break
    else:
        pytest.fail("no burst outlasted the collector")
    row = host.wait(burst, "done")
    assert unix_ns(row["ended"]) >= unix_ns(burst["end"])
    wait_until(lambda: host.speeds(rule) == {"cpu-clock": 300}, "the rule's report")
    assert "for a time, another burst asks for cpu-clock at 200 Hz" in host.cancel(rule)["reason"]


def test_done_waits_for_the_last_chunk(lab, collector, sleeper):
    proxy = lab.proxy(collector, polls=True)
    host = Host(lab, collector, sleeper, to=proxy.url)
    burst = host.run({"frequency": 200})
    proxy.rule = lambda request: Answer(502) if request.sequence is not None else None
    collector.delete(f"bursts/{burst['id']}")
    host.recorder.wait_for("has ended")
    refused = len(proxy.uploads())
    wait_until(lambda: len(proxy.uploads()) > refused + 1, "more tries")
    assert host.row(burst)["state"] == "running"
    proxy.rule = lambda request: None
    host.wait(burst, "done")


def test_a_reload_keeps_the_orders_that_it_allows(lab, collector, sleeper, tracefs, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("")
    host = Host(lab, collector, sleeper, *AMPLE, "--config", config)
    faster = host.order({"frequency": 400})
    calls = host.order({"events": [SYSCALL_EVENT]})
    assert "--allow-remote tracepoints" in host.wait(calls, "refused")["reason"]
    host.wait(faster, "running")

    host.reload(config, "Allow_Remote = Tracepoint\nfrequency = 50\n[labels]\nstep = 2\n")
    assert "now recording cpu-clock at 400 Hz\n" in host.recorder.stderr
    host.wait(calls, "running again")
    by_label = order(collector, match='step="2"', groups=[{"frequency": 600}], seconds=None)
    host.wait(by_label, "running")

    host.reload(config, "allow-remote = none\nfrequency = 50\n")
    assert "now recording cpu-clock at 50 Hz\n" in host.recorder.stderr
    for burst in (faster, calls, by_label):
        assert "--allow-remote none" in host.wait(burst, "refused")["reason"]
    collector.delete(f"bursts/{by_label['id']}")


def test_an_order_that_cannot_be_opened_takes_no_other_down(lab, collector, sleeper, tmp_path):
    host = Host(lab, collector, sleeper, *AMPLE, "--allow-remote", "all")
    with host.recorder.frozen():
        first = host.order({"frequency": 400})
        impossible = host.order({"events": ["r1:ppp"], "frequency": 10}, {"frequency": 900})
        last = host.order({"events": ["page-faults"], "period": 10})
    assert "r1:ppp" in host.wait(impossible, "refused")["reason"]
    for burst, speeds in ((first, {"cpu-clock": 400}), (last, {"page-faults": 10})):
        host.wait(burst, "running")
        assert host.speeds(burst) == speeds


def test_a_host_without_the_rights_for_offcpu_time_runs_the_rest(lab, collector, user, user_agent):
    if machine.paranoid_level() < 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2")
    sleeper = lab.processes.start(["sh", "-c", "echo ready; exec sleep 600"], **user.options)
    sleeper.wait_for("ready", "stdout")
    host = Host(lab, collector, sleeper, *AMPLE, agent=user_agent)
    both, alone = host.order({"frequency": 999}, OFFCPU), host.order(OFFCPU)
    forbidden = host.order({"events": ["page-faults"]}, {"frequency": 999}, OFFCPU)
    assert re.match("offcpu-time is left out: .*run as root", host.wait(both, "running")["reason"])
    assert host.speeds(both) == {"cpu-clock:u": 999}
    assert "run as root" in host.wait(alone, "refused")["reason"]
    assert "--allow-remote software" in host.wait(forbidden, "refused")["reason"]
    assert host.cancel(both)["reason"].startswith("offcpu-time is left out")


def test_offcpu_time_comes_and_goes_without_bpf(lab, collector, tracefs):
    if machine.paranoid_level() > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")
    wrapper = lab.directory / "without-bpf"
    wrapper.write_text("#!/bin/sh\nexec setpriv --inh-caps=-sys_admin,-bpf "
                       f"--bounding-set=-sys_admin,-bpf '{AGENT}' \"$@\"\n")
    wrapper.chmod(0o755)
    napper = lab.processes.start(workload("syscalls", 10**9, 1, 0.01))
    host = Host(lab, collector, napper, *AMPLE, program=wrapper)
    objects = host.kernel_objects()
    burst = host.run(OFFCPU)
    assert not host.kernel_objects()["bpf-prog"]
    wait_until(lambda: host.totals("period")["offcpu-time"] > SECOND / 2, "off-CPU time")
    row = host.cancel(burst)
    totals = host.totals("period", from_=row["started"], to=row["ended"])
    assert totals["offcpu-time"] + totals["cpu-clock"] == approx(
        unix_ns(row["ended"]) - unix_ns(row["started"]), rel=0.2)
    wait_until(lambda: host.kernel_objects() == objects, "the burst's counters to be closed")


def test_a_burst_ends_while_no_counter_can_be_opened(lab, collector):
    busy = start_frozen(lab.processes, "split", 600)
    host = Host(lab, collector, busy, *AMPLE, "--call-graph", "fp")
    burst = host.run({"frequency": 999})
    counters = host.kernel_objects()["[perf_event]"]
    limits = resource.prlimit(host.recorder.pid, resource.RLIMIT_NOFILE)
    taken = {int(fd) for fd in os.listdir(f"/proc/{host.recorder.pid}/fd")}
    # Room for the spool and the reports, but less than a switch must leave.
    scarce = sorted(set(range(len(taken) + 8)) - taken)[7] + 1
    resource.prlimit(host.recorder.pid, resource.RLIMIT_NOFILE, (scarce, limits[1]))
    collector.delete(f"bursts/{burst['id']}")
    assert "too many open files" in host.wait(burst, "running", "were closed")["reason"]
    wait_until(lambda: host.kernel_objects()["[perf_event]"] < counters, "closed counters")
    resource.prlimit(host.recorder.pid, resource.RLIMIT_NOFILE, limits)
    ended = host.wait(burst, "done")["ended"]
    spend(busy, 0.3)
    host.recorder.stop()
    samples, period = (host.totals(key, from_=ended)["cpu-clock"] for key in ("samples", "period"))
    assert samples and period / samples == approx(SECOND / 99)
    assert host.recorder.stderr.count("closing the counters") == 1


def test_orders_and_reports_pass_through_tls_with_tokens(lab, sleeper, tmp_path):
    certificate, key = make_certificate(lab.processes, tmp_path)
    (tmp_path / "tokens").write_text("ingest agents-secret\noncall: control,read oncall-secret\n")
    (tmp_path / "token").write_text("agents-secret\n")
    collector = lab.collector("--tls-cert", certificate, "--tls-key", key,
                              "--tokens", tmp_path / "tokens")
    collector.tls = ssl.create_default_context(cafile=certificate)
    collector.headers = bearer("oncall-secret")
    host = Host(lab, collector, sleeper, "--ca-file", certificate,
                "--token-file", tmp_path / "token")
    host.cancel(host.run({"frequency": 200}))
    assert "ordered by oncall) records cpu-clock" in host.recorder.stderr


def test_the_clock_joins_cycles_in_the_modes_that_the_host_chose(lab, collector, sleeper, tmp_path):
    host = Host(lab, collector, sleeper, *AMPLE, "-c", 10**7, "-e", "cycles:u",
                env=FakePmu(tmp_path, "intel").env)
    clock = host.order({"events": ["cpu-clock"], "frequency": 300})
    usual = host.order({"period": 5 * 10**6})
    kernel = host.order({"events": ["cpu-clock:k"]})
    assert "user space alone" in host.wait(kernel, "refused")["reason"]
    for burst, speeds in ((clock, {"cpu-clock:u": 300}), (usual, {"cycles:u": 5 * 10**6})):
        host.wait(burst, "running")
        assert host.speeds(burst) == speeds


@pytest.fixture
def player(lab):
    if not Path("/sys/bus/event_source/devices/uprobe").exists():
        pytest.skip("needs uprobes")
    program = shutil.copy(workload("probed")[0], lab.new_directory("bin"))
    process = lab.processes.start([program], stdin=PIPE)
    process.wait_for("^done 0$", "stdout")
    process.program = program
    return process


def play(player, scene):
    done = player.stdout.count("done")
    player.popen.stdin.write(f"{scene}\n".encode())
    player.popen.stdin.flush()
    player.wait_for(f"^done {done}$", "stdout")


def test_probes_are_set_only_in_files_that_the_target_maps(lab, collector, player):
    host = Host(lab, collector, player, *AMPLE, "--allow-remote", "probes",
                "--unsafe-return-probes", "--breakpoints", "target")
    objects = host.kernel_objects()
    directory = lab.new_directory("unmapped")
    shutil.copy(player.program, directory / "copy")
    (directory / "link").symlink_to(player.program)
    probe = f"uprobe:{player.program}:work"
    unmapped = {name: host.order({"events": [f"uprobe:{directory}/{name}:work"]})
                for name in ("copy", "link", "absent")}
    unsafe = host.order({"events": ["latency:libc:dl_iterate_phdr"]})
    burst = host.run({"events": [f"{probe}(arg0)"]})
    assert "no burst may" in host.wait(unsafe, "refused")["reason"]
    reasons = {host.wait(refused, "refused")["reason"].replace(name, "NAME")
               for name, refused in unmapped.items()}
    assert len(reasons) == 1 and "no recorded process maps" in reasons.pop()
    play(player, "work=300")
    host.cancel(burst)
    assert host.totals("samples")[probe] == 300
    wait_until(lambda: host.kernel_objects()["bpf_link"] == objects["bpf_link"] and
               host.kernel_objects()["bpf-prog"] == objects["bpf-prog"], "the probe to be freed")


def test_a_tiny_budget_leaves_the_hosts_own_speed(lab, collector):
    rally = lab.processes.start(workload("syscalls", 10**9, 1, 0.002))
    host = Host(lab, collector, rally, "--cpu-budget", "0.00001%")
    burst = host.order({"frequency": 999}, OFFCPU)
    row = host.wait(burst, "running", "offcpu-time was stopped")
    assert "cpu-clock was lowered from 999 Hz to 99 Hz" in row["reason"]
    assert host.speeds(burst) == {"cpu-clock": 99}
    assert "at 999 Hz" not in host.recorder.stderr
    assert "to keep within --cpu-budget" in host.recorder.stderr


CALLER = """
import os, sys, time
print("done 0", flush=True)
for done, line in enumerate(sys.stdin, start=1):
    for call in range(int(line)):
        os.getsid(0)
        if call % 50 == 0:
            time.sleep(0.006)
    print("done", done, flush=True)
"""


def test_a_thinned_tracepoint_keeps_its_total(lab, collector, tracefs):
    """At up to 8,300 calls a second, the budget pays for the hits but not for their samples."""
    caller = lab.processes.start([sys.executable, "-c", CALLER], stdin=PIPE)
    caller.wait_for("^done 0$", "stdout")
    host = Host(lab, collector, caller, "--allow-remote", "tracepoints", "--cpu-budget",
                0.9 / os.cpu_count())
    burst = host.run({"events": [SYSCALL_EVENT]})
    calls = 0
    while "was lowered" not in host.recorder.stderr and calls < 100_000:
        play(caller, 500)
        calls += 500
    play(caller, 4000)
    calls += 4000
    assert "was lowered from period 1 to period" in host.cancel(burst)["reason"]
    assert host.totals("samples")[SYSCALL_EVENT] < calls - 1500
    # Each change of speed leaves an unfinished period on each CPU. A slow agent has long ones.
    periods = re.findall(r"to period (\d+)", host.recorder.stderr)
    unfinished = os.cpu_count() * sum(map(int, periods))
    assert host.totals("period")[SYSCALL_EVENT] == approx(calls, abs=calls / 20 + unfinished)


def test_an_older_collector_is_asked_once_and_in_silence(lab, collector, sleeper):
    older = lab.proxy(collector, lambda request: Answer(404) if "/orders" in request.path else None,
                      polls=True)
    host = Host(lab, collector, sleeper, "--collector", collector.url, to=older.url)
    host.run({"frequency": 200})
    assert sum(request.path.endswith("/orders") for request in older.requests) == 1
    assert "warning" not in host.recorder.stderr


@pytest.mark.parametrize("flag, value, words", [
    ("--allow-remote", "probes,files", 'unknown kind "files"'),
    ("--allow-remote", "none,all", "none cannot stand beside"),
    ("--cpu-budget", "0", "no percentage"), ("--cpu-budget", "nan", "no percentage")])
def test_a_wrong_limit_is_refused(agent, flag, value, words):
    assert words in agent.record(flag, value, command=["true"], status=2).stderr
