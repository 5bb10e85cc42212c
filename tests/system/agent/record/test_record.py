"""Live recording of each kind of target, read back by stock perf."""

import os
import re
import signal
import subprocess
from collections import Counter

import pytest

from harness import SYSCALL_EVENT, machine, spooled, wait_until, workload

CLOCK = ("-e", "cpu-clock:u", "-f", 1000)


def samples_by(perf, agent, key):
    return sum((perf.samples_by(chunk, key) for chunk in agent.chunks()
                if any(e["chunk"]["samples"] for e in spooled.envelope_of(chunk)["events"])),
               Counter())


def test_every_chunk_opens_alone_with_its_symbols(agent, perf):
    agent.record(*CLOCK, "--chunk-seconds", 0.25, command=workload("split", 0.937))
    symbols = samples_by(perf, agent, "sym")
    assert symbols["heavy_work"] / symbols.total() == pytest.approx(0.7, abs=0.07)
    assert symbols["light_work"] / symbols.total() == pytest.approx(0.3, abs=0.07)
    assert symbols.total() == spooled.totals(agent)["cpu-clock:u"]

    envelopes = spooled.envelopes(agent)
    assert [e["sequence"] for e in envelopes] == list(range(len(envelopes)))
    assert [e["last"] for e in envelopes] == [False] * (len(envelopes) - 1) + [True]
    assert len(envelopes) > 1
    assert envelopes[-1]["status"]["cpu_seconds"] > 0 and envelopes[-1]["status"]["rss_bytes"] > 0


@pytest.mark.parametrize("event", ["page-faults:u", "cpu-clock:u"])
def test_id_index_tells_each_counters_cpu_and_thread(agent, perf, event):
    agent.record("-e", event, "-F", 999, command=workload("split", 0.1, 2))
    chunk = agent.chunks()[0]
    raw = perf.read("report", chunk, "-D").stdout
    assert "PERF_RECORD_TIME_CONV" in raw
    index = {id: (cpu, tid) for id, cpu, tid
             in re.findall(r"id: (\d+) +idx: \d+ +cpu: (\d+) +tid: (-?\d+)", raw)}
    samples = spooled.records(agent, "SAMPLE")
    filters = re.search(r"set-user-id tasks +yes", agent.run("check").stdout)
    whole_cpu = filters and event == "cpu-clock:u"
    assert samples and all(index[s["id"]] == (s["cpu"], "-1" if whole_cpu else s["pid"])
                           for s in samples)


ATTR_FIELD = re.compile(r"(\w+|\{[^}]*\}): ([^,:]*)(?=,|$)")
ATTR_FIELDS = ("type", "config", "exclude_user", "exclude_kernel", "exclude_hv", "exclude_idle",
               "exclude_host", "pinned", "freq", "{ sample_period, sample_freq }")


@pytest.mark.parametrize("args", [
    ("-F", 123, "-e", "task-clock,page-faults:u,cs:k,major-faults:kh,cpu-clock:I"),
    ("-c", 1000, "-e", "minor-faults:D,sched:sched_process_exec"),
    ("-F", 50, "-e", "software/config=2,period=77/u,cpu-clock/freq=9,name=slow/"),
    ("-F", 50, "-e", "{page-faults,minor-faults:k}:u"),
])
def test_events_open_as_in_stock_perf(agent, perf, tracefs, tmp_path, args):
    def attrs(file):
        """Names and fields. From a pipe, evlist stops before it has read the names."""
        lines = perf.read("evlist", file, "-v", quiet=False).stdout.splitlines()
        events = [(line.partition(": ")[0], dict(ATTR_FIELD.findall(line)))
                  for line in lines if not line.startswith(("dummy", "#"))]
        return [name for name, _ in events], [[f.get(k) for k in ATTR_FIELDS] for _, f in events]

    agent.record(*args, "--call-graph", "none", command=["true"])
    names, fields = attrs(perf.record(tmp_path / "perf.data", *args, command=["true"]))
    assert len(fields) >= 2 and attrs(agent.chunks()[0])[1] == fields
    assert list(spooled.totals(agent)) == names


def test_a_command_keeps_its_streams_signals_and_status(agent, processes):
    script = "read line; echo $line; grep ^Sig[BI] /proc/self/status; ulimit -n; ls /proc/$$/fd"
    runs = []
    for start in (processes.start, lambda argv, **o: agent.start("record", command=argv, **o)):
        process = start(["sh", "-c", script + "; exit 7"], stdin=subprocess.PIPE)
        process.popen.stdin.write(b"typed\n")
        process.popen.stdin.close()
        runs.append(process.wait(7).stdout)
    assert runs[0].startswith("typed\n") and runs[1] == runs[0]
    agent.record(*CLOCK, command=["sh", "-c", "kill -USR1 $$"], status=128 + signal.SIGUSR1)


def test_what_cannot_start_is_a_failure_and_leaves_nothing(agent, tmp_path):
    assert 'cannot run "no-such-program": No such file' in agent.record(
        command=["no-such-program"], status=1).stderr
    assert "pid 2147483647 is not running" in agent.record("-p", 2**31 - 1, status=1).stderr
    agent.record("-e", "no-such-event", command=["touch", tmp_path / "ran"], status=2)
    assert not agent.chunks() and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cuts_a_last_chunk_and_ends_the_command(agent, number):
    script = "while [ $((i += 1)) -lt 50000 ]; do :; done; echo pid $$; exec sleep 600"
    recorder = agent.start_recording(*CLOCK, "--chunk-seconds", 600, command=["sh", "-c", script])
    pid = recorder.wait_for(r"pid (\d+)\n", "stdout")[1]
    recorder.stop(number)
    assert [e["last"] for e in spooled.envelopes(agent)] == [True]
    assert spooled.totals(agent)["cpu-clock:u"] > 0 and not os.path.exists(f"/proc/{pid}")


def test_an_idle_target_still_gives_chunks_until_the_duration_ends(agent, processes):
    idle = processes.start_gated(workload("split"))
    agent.record(*CLOCK, "-p", idle.pid, "--duration", 0.5, "--chunk-seconds", 0.1)
    envelopes = spooled.envelopes(agent)
    assert len(envelopes) > 1 and envelopes[-1]["end_ns"] - envelopes[0]["start_ns"] >= 0.5e9
    assert idle.returncode is None


def test_an_idle_agent_sleeps(agent, processes):
    def wakeups():
        text = open(f"/proc/{recorder.pid}/status").read()
        return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", text, re.MULTILINE)[1])

    # One thread's counters have hung up; the other process keeps the agent going.
    ended, idle = (processes.start_gated(workload("split", 0.01)) for _ in range(2))
    recorder = agent.start_recording(*CLOCK, "-p", f"{ended.pid},{idle.pid}",
                                     "--chunk-seconds", 600)
    ended.open_gate().wait()
    wait_until(lambda: "poll" in open(f"/proc/{recorder.pid}/wchan").read(), "a sleeping agent")
    before = wakeups()
    processes.run(["sleep", 1])
    assert wakeups() - before < 50
    idle.open_gate()
    recorder.wait()


def test_pids_cover_old_and_later_threads_and_children(agent, perf, processes):
    late = processes.start_gated(workload("late", 0.1))
    threads = processes.start_gated(workload("split", 0.1, 3))
    recorder = agent.start_recording(*CLOCK, "-p", f"{late.pid},{threads.pid},{late.pid}")
    late.open_gate()
    threads.open_gate()
    recorder.wait()
    found = samples_by(perf, agent, "comm,sym")
    for key in (("late", "main_work"), ("late-thread", "thread_work"),
                ("late-child", "child_work"), ("split", "heavy_work")):
        assert found[key] > 20, found
    assert len({s["tid"] for s in spooled.records(agent, "SAMPLE")}) == 6


def test_threads_that_start_during_the_attach_count_once(agent, processes, tracefs):
    crowd = processes.start(workload("crowd"), stdin=subprocess.PIPE)
    wait_until(lambda: len(os.listdir(f"/proc/{crowd.pid}/task")) > 1, "a first thread")
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "-p", crowd.pid)
    calls = int(crowd.open_gate().wait_for(r"calls (\d+)\n", "stdout")[1])
    recorder.wait()
    assert calls > 0 and spooled.totals(agent)[SYSCALL_EVENT] == calls


def test_a_cgroup_covers_who_is_in_it_and_who_moves_in(agent, perf, processes, cgroup):
    (cgroup.path / "below").mkdir()
    inside = processes.start_gated(workload("late", 0.1))
    mover, outside = (processes.start_gated(workload("split", 600)) for _ in range(2))
    (cgroup.path / "below/cgroup.procs").write_text(str(inside.pid))
    recorder = agent.start_recording(*CLOCK, "--cgroup", cgroup.name, "--chunk-seconds", 0.5)
    inside.open_gate().wait()
    cgroup.add(mover.pid)
    for process in (mover, outside):
        process.open_gate()
    wait_until(lambda: samples_by(perf, agent, "sym")["heavy_work"], "the mover's names")
    recorder.stop()

    assert samples_by(perf, agent, "sym")["main_work"] > 20
    assert str(outside.pid) not in {s["pid"] for s in spooled.records(agent, "SAMPLE")}
    assert {c["path"] for c in spooled.records(agent, "CGROUP")} \
        == {cgroup.name, f"{cgroup.name}/below"}


def test_a_cgroup_that_is_made_again_is_followed(agent, processes, cgroup, tracefs):
    service = cgroup.path / "service"
    service.mkdir()
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "--cgroup", service,
                                     "--chunk-seconds", 0.1)
    service.rmdir()
    service.mkdir()
    caller = processes.start_gated(workload("syscalls", 10**6, 1, 0.01))
    (service / "cgroup.procs").write_text(str(caller.pid))
    caller.open_gate()
    wait_until(lambda: spooled.totals(agent)[SYSCALL_EVENT], "samples in the new cgroup")
    recorder.stop()


def test_short_processes_are_named(agent, perf, tracefs):
    agent.record("-e", SYSCALL_EVENT, command=workload("churn", 200))
    assert samples_by(perf, agent, "comm") == {"churn": 200}
    assert "[unknown]" not in samples_by(perf, agent, "dso")


def test_a_user_records_own_processes_in_user_space(user, user_agent, perf):
    if machine.paranoid_level() < 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2")
    user_agent.record("-e", "cpu-clock", "-f", 1000, command=user.command(workload("split", 0.2)))
    assert list(spooled.totals(user_agent)) == ["cpu-clock:u"]
    assert samples_by(perf, user_agent, "sym")["heavy_work"] > 20
    assert "kernel.perf_event_paranoid=1" in user_agent.record(
        "-e", "cpu-clock:k", command=["true"], status=1).stderr


def test_in_a_pid_namespace_with_the_hosts_proc(agent, perf, processes, root):
    processes.run(["unshare", "--pid", "--fork", agent.program, "record", "--spool", agent.spool,
                   *CLOCK, "--", *workload("split", 0.2)])
    assert samples_by(perf, agent, "comm,sym")["split", "heavy_work"] > 20


def test_too_few_descriptors_are_explained(agent, processes):
    threads = processes.start_gated(workload("split", 0.1, 64))
    result = processes.run(["prlimit", "--nofile=100", agent.program, "record", "--spool",
                            agent.spool, *CLOCK, "-p", threads.pid], status=1)
    assert "ulimit -n" in result.stderr
