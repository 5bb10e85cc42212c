"""Real agents that record the same tasks at the same time."""

import signal
import time
from subprocess import PIPE

import pytest

from harness import SYSCALL_EVENT, wait_until, workload
from harness.guest import URL, Guest

pytestmark = pytest.mark.slow

CALLS = 300


def start_agents(lab, collector, *targets, options=("-e", SYSCALL_EVENT)):
    return [lab.agent("alpha").start_recording(*options, "--label", f"agent={index}", *target,
                                               to=collector)
            for index, target in enumerate(targets)]


def stop_all(recorders):
    for recorder in recorders:
        recorder.stop()


def delivered(collector, **query):
    stats = collector.stats(**query)
    assert stats["loss"]["share"] == 0
    return stats["records"]["SAMPLE"]


def test_one_cgroup_at_two_speeds_has_its_cpu_time_once(lab, collector, cgroup):
    recorders = start_agents(lab, collector, *(("-F", speed, "--cgroup", cgroup.path)
                                               for speed in (99, 999)), options=())
    lab.processes.run(cgroup.command(workload("split", 0.5, 1)))
    stop_all(recorders)
    slow, fast = (collector.report(match=f'agent="{index}"') for index in (0, 1))
    assert 0 < slow["samples"] < fast["samples"]
    assert collector.report()["period"] == pytest.approx(fast["period"], rel=0.2)
    assert collector.report()["period"] < 0.75 * (slow["period"] + fast["period"])


@pytest.mark.parametrize("call_graph", ["fp", "dwarf"])
def test_a_bpf_program_that_loads_beside_two_recordings_has_its_time(lab, collector, cgroup,
                                                                     call_graph):
    """The kernel makes the KSYMBOL records too long for all recordings but one."""
    began = f"{time.time() - 1:.3f}"
    recorders = start_agents(lab, collector, *[["--cgroup", cgroup.path]] * 2,
                             options=("--call-graph", call_graph))
    loader = lab.agent("beta")
    command = [loader.program, "record", "--spool", loader.spool, "--", "true"]
    lab.processes.run(cgroup.command(command))
    stop_all(recorders)
    counts = [collector.stats(match=f'agent="{index}"')["records"].get("KSYMBOL")
              for index in (0, 1)]
    if not any(counts):
        pytest.skip("needs a kernel on which the agent loads BPF programs")
    assert counts[0] == counts[1]
    assert "KSYMBOL" not in collector.stats(to=began)["records"]
    assert delivered(collector) == collector.samples(from_=began)


def test_nested_targets_count_every_call_once(lab, collector, cgroup, tracefs, perf):
    """In the cgroup: a shell, a command with children, and a process in a cgroup below."""
    below = cgroup.path / "below"
    below.mkdir()
    calls = workload("syscalls", CALLS)
    plain = lab.processes.start_gated(calls)
    followed = lab.processes.start_gated(calls)
    outside = lab.processes.start_gated(calls)
    cgroup.add(plain.pid)
    (below / "cgroup.procs").write_text(str(followed.pid))
    recorders = start_agents(lab, collector, ["--cgroup", cgroup.path], ["--cgroup", below],
                             ["-p", f"{followed.pid},{outside.pid}"], ["-p", followed.pid])
    script = 'for i in 1 2 3; do "$@"; done'
    lab.agent("alpha").record("-e", SYSCALL_EVENT, "--chunk-bytes", "16K", "--label", "agent=4",
                              to=collector,
                              command=cgroup.command(["sh", "-c", script, "sh", *calls]))
    for process in plain, followed, outside:
        process.open_gate().wait()
    stop_all(recorders[:2])
    for recorder in recorders[2:]:
        recorder.wait()
    for _ in "packs", "segments":
        assert [delivered(collector, match=f'agent="{index}"') for index in range(5)] \
            == [share * CALLS for share in (5, 1, 2, 1, 3)]
        assert delivered(collector) == 6 * CALLS
        assert collector.samples_by("agent") == {"0": CALLS, "2": 2 * CALLS, "4": 3 * CALLS}
        assert len(perf.script(collector.download(lab.directory / "perf.data"))) == 6 * CALLS
        collector.compact()


def test_recordings_that_start_reload_and_stop_amid_the_work(lab, collector, cgroup, tracefs):
    """The process calls all the time, so the whole recording's count is the truth."""
    whole, = start_agents(lab, collector, ["--cgroup", cgroup.path])
    busy = lab.processes.start(cgroup.command(workload("syscalls", 10**9, 1, 0.0005)))
    config = lab.directory / "agent.conf"
    config.write_text("[labels]\nturn = 0\n")
    for target in ["-p", busy.pid], ["--cgroup", cgroup.path]:
        recorder = lab.agent("alpha").start_recording(
            "-e", SYSCALL_EVENT, "--config", config, "--chunk-seconds", 0.1, *target, to=collector)
        config.write_text(f"[labels]\nturn = {target[0]}\n")
        recorder.signal(signal.SIGHUP)
        wait_until(lambda: collector.samples(match=f'turn="{target[0]}"') > 20, "calls")
        recorder.stop()
    busy.kill()
    whole.stop()
    # Each of the four streams takes over and hands back at an instant, which one call may span.
    assert abs(delivered(collector) - delivered(collector, match='agent="0"')) <= 8
    assert collector.samples_by("turn")["-p"] > 0


def test_a_child_of_a_recorded_command_counts_once(lab, collector, tracefs):
    script = '"$0" "$1"; sh -c \'echo pid $$; read line; exec "$0" "$1"\' "$0" "$1"; "$0" "$1"'
    command = lab.agent("alpha").start_recording(
        "-e", SYSCALL_EVENT, to=collector, stdin=PIPE,
        command=["sh", "-c", script, *workload("syscalls", CALLS)])
    child, = start_agents(lab, collector, ["-p", command.wait_for(r"pid (\d+)\n", "stdout")[1]])
    command.open_gate().wait()
    child.wait()
    assert (delivered(collector), delivered(collector, match='agent="0"')) == (3 * CALLS, CALLS)


def test_equal_pids_of_two_namespaces_add_up(lab, collector, cgroup, tracefs):
    """The cgroup has both, although it knows them by other pids."""
    whole, = start_agents(lab, collector, ["--cgroup", cgroup.path])
    commands = []
    for _ in range(2):
        agent = lab.agent("alpha")
        commands.append(lab.processes.start(
            ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", agent.program, "record",
             "--host", "alpha", "--spool", agent.spool, "--collector", collector.url, "-e",
             SYSCALL_EVENT, "--",
             *cgroup.command(["sh", "-c", 'read line; exec "$@"', "sh",
                              *workload("syscalls", CALLS)])], stdin=PIPE))
        commands[-1].wait_for(": recording ")
    for command in commands:
        command.open_gate().wait()
    whole.stop()
    assert delivered(collector, match='agent=""') == delivered(collector) == 2 * CALLS


def test_a_sleep_that_outlasts_one_recording_counts_once(lab, collector, cgroup, tracefs):
    options = "--trace-offcpu", "-e", "cpu-clock"
    whole, = start_agents(lab, collector, ["--cgroup", cgroup.path], options=options)
    script = "for i in 1 2 3; do echo at $i; read line; done"
    shell = lab.processes.start(cgroup.command(["sh", "-c", script]), stdin=PIPE)
    shell.wait_for("at 1", "stdout")
    part = lab.agent("alpha").start_recording(*options, "-p", shell.pid, to=collector)
    shell.open_gate().wait_for("at 2", "stdout")
    shell.open_gate().wait_for("at 3", "stdout")
    part.stop()
    shell.open_gate().wait()
    whole.stop()

    def waited(match):
        return collector.report(event="offcpu-time", match=[f'pid="{shell.pid}"', match])["period"]

    assert waited('agent=""') > 0
    assert waited("") == pytest.approx(waited('agent="0"'), abs=10**6, rel=0.01)


def test_a_command_beside_an_agent_for_the_whole_host(lab):
    guest = Guest(lab)
    agent = f"perfleet-agent record --collector {URL} --host both -e {SYSCALL_EVENT}"
    guest.run(f"""
        {agent} --spool /tmp/host -a --label agent=host 2>/tmp/host.log &
        until grep -qs ": recording " /tmp/host.log; do kill -0 $!; sleep 0.1; done
        syscalls 100
        {agent} --spool /tmp/command --label agent=command -- sh -c 'syscalls 20; syscalls 30'
        kill $!
        wait $!""")
    rows = guest.get("report", by="agent", match='comm="syscalls"')["rows"]
    assert {row["agent"]: row["samples"] for row in rows} == {"host": 100, "command": 50}
    assert guest.get("report", match='{agent="host",comm="syscalls"}')["samples"] == 150
