"""CPU time that a task's own counters miss: short tasks, set-user-id programs, turns on the PMU."""

import os
import re
import shlex
import shutil
import signal
from subprocess import PIPE

import pytest
from pytest import approx

from harness import AGENT, SYSCALL_EVENT, spooled, wait_until, workload
from harness.fake_pmu import FakePmu

pytestmark = pytest.mark.slow

# Those of deploy/systemd/perfleet-agent.service.
PACKAGED = "+sys_admin,+sys_ptrace,+dac_read_search,+syslog"
OTHER_USER = 12345
SHELL_LOOP = 'i=0; while [ $i -lt 1500 ]; do /bin/true; i=$((i + 1)); done; times'


@pytest.fixture
def filtering(agent, root):
    if not re.search(r"^their short and set-user-id tasks +yes", agent.run("check").stdout, re.M):
        pytest.skip("needs BPF with task storage: Linux 5.13 with BTF")


@pytest.fixture
def set_user_id(root, user):
    """Makes a workload's command line run as a third user."""
    if os.statvfs(user.home).f_flag & os.ST_NOSUID:
        pytest.skip("needs a /tmp without nosuid")
    user.home.chmod(0o755)

    def command(argv):
        copy = shutil.copy(argv[0], user.home / "other-user")
        os.chown(copy, OTHER_USER, OTHER_USER)
        os.chmod(copy, 0o4755)
        return [str(copy), *argv[1:]]
    return command


def record(agent, collector, target, argv, *args):
    """Gives what argv printed."""
    if target == "command":
        return agent.record(*args, to=collector, command=argv).stdout
    process = agent.processes.start(["sh", "-c", 'echo ready; read line; "$@"; read line', "sh",
                                     *argv], stdin=PIPE, **agent.options)
    process.wait_for("ready", "stdout")
    recorder = agent.start_recording("-p", process.pid, *args, to=collector)
    process.open_gate()
    children = f"/proc/{process.pid}/task/{process.pid}/children"
    wait_until(lambda: re.search(r"\d", process.stdout) and not open(children).read(), "its end")
    recorder.stop()
    return process.stdout.removeprefix("ready\n")


def seconds_of_times(output):
    return sum(60 * int(m) + float(s) for m, s in re.findall(r"(\d+)m([\d.]+)s", output))


def stolen_seconds():
    """The kernel's clock events run on while a hypervisor has the CPU, and `times` does not."""
    with open("/proc/stat") as stat:
        return int(stat.readline().split()[8]) / os.sysconf("SC_CLK_TCK")


def seconds(report):
    """Sampled, and not."""
    return report["period"] / 1e9, report["loss"]["unsampled_ns"] / 1e9


def little_of(truth):
    """The kernel drops the ticks that interrupt other tests' BPF programs for tracepoints."""
    return approx(0, abs=truth / 10)


def chance(truth, frequency=99):
    """Five standard deviations of a CPU's clock that other tests compete for."""
    return approx(truth, abs=5 * (truth / frequency) ** 0.5)


@pytest.mark.parametrize("target", ["command", "pid"])
@pytest.mark.parametrize("threads", [0, 1])
def test_tasks_shorter_than_a_period_have_their_share(agent, collector, processes, filtering,
                                                      target, threads):
    bystander = processes.start(workload("split", 60))
    truth = float(record(agent, collector, target, workload("short_tasks", 300, 0.005, threads)))
    bystander.kill()

    report = collector.report(by="symbol")
    assert seconds(report) == (chance(truth), little_of(truth))
    long_job = next(row for row in report["rows"] if row["symbol"] == "long_job")
    assert long_job["total"] / report["period"] == approx(0.25, abs=0.15)
    assert "short_job" in collector.samples_by("symbol")
    assert set(collector.samples_by("comm")) <= {"short_tasks", "sh"}


def test_short_tasks_have_their_cycles(agent, collector, tmp_path, filtering):
    argv = ["env", "-u", "LD_PRELOAD", *workload("short_tasks", 200, 0.003)]
    done = agent.record("-e", "cycles", "-c", 5_000_000, to=collector, command=argv,
                        env=FakePmu(tmp_path, "intel").env)
    truth = float(done.stdout)
    assert seconds(collector.report()) == (chance(truth, 200), little_of(truth))


def test_no_record_tells_of_another_process(agent, processes, filtering):
    bystander = processes.start(["sh", "-c", "while :; do /bin/true; done"])
    agent.record("-F", 5000, command=workload("split", 0.5))
    bystander.kill()
    for kind in ("SAMPLE", "COMM", "EXIT"):
        assert len({record["pid"] for record in spooled.records(agent, kind)}) == 1
    assert not spooled.records(agent, "FORK")


def test_children_from_before_the_recording_stay_out(agent, collector, processes, filtering):
    shell = processes.start(["sh", "-c", '"$@" & echo ready; read line', "sh",
                             *workload("split", 60)], stdin=PIPE)
    shell.wait_for("ready", "stdout")
    agent.record("-F", 999, "-p", shell.pid, "--duration", 0.5, to=collector)
    assert "split" not in collector.samples_by("comm")


def test_a_shell_loop_under_the_rights_of_the_packaged_agent(lab, collector, user, filtering):
    lab.processes.run([
        "setpriv", "--reuid", user.options["user"], "--regid", user.options["group"],
        "--clear-groups", "--inh-caps", PACKAGED, "--ambient-caps", PACKAGED, "--no-new-privs",
        user.copy(AGENT), "record", "--spool", user.home / "spool", "--collector", collector.url,
        "-F", 499, "--", "sh", "-c", f"({SHELL_LOOP}) >{user.home}/times"])
    truth = seconds_of_times((user.home / "times").read_text())
    assert seconds(collector.report()) == (approx(truth, rel=0.3), little_of(truth))
    assert "true" in collector.samples_by("comm")


@pytest.mark.parametrize("target", ["command", "pid"])
def test_a_set_user_id_program_has_its_samples_and_names(agent, collector, filtering, set_user_id,
                                                         target):
    argv = set_user_id(workload("short_tasks", 3, 0.25))
    truth = float(record(agent, collector, target, argv, "-F", 999))
    report = collector.report(by="comm,symbol")
    assert seconds(report) == (chance(truth, 999), little_of(truth))
    shares = {(row["comm"], row["symbol"]): row["total"] / report["period"]
              for row in report["rows"]}
    assert shares["other-user", "short_job"] == approx(0.75, abs=0.1)
    assert shares["other-user", "long_job"] == approx(0.25, abs=0.1)


def test_other_events_follow_a_set_user_id_program_and_its_children(agent, filtering, set_user_id,
                                                                    tracefs):
    program, *arguments = set_user_id(workload("forked_calls", 3, 4, 50))
    recorder = agent.start_recording("-e", SYSCALL_EVENT, stdin=PIPE,
                                     command=["sh", "-c", '"$@"; :', "sh", program, "--gate",
                                              *arguments])
    recorder.wait_for("ready", "stdout")
    # The agent handles signals first, so after the second it has dealt with the exec.
    for count in (1, 2):
        recorder.signal(signal.SIGHUP)
        wait_until(lambda: recorder.stderr.count("keeping the old settings") == count)
    recorder.open_gate().wait()
    assert spooled.totals(agent)[SYSCALL_EVENT] == 600


@pytest.mark.parametrize("events", ["cpu-clock", "{cpu-clock,page-faults}:S"])
def test_many_set_user_id_programs_leave_no_descriptors_and_no_ids(agent, filtering, set_user_id,
                                                                   events):
    script = 'for i in $(seq 150); do "$@"; done; echo done; read line'
    recorder = agent.start_recording("--chunk-seconds", 0.2, "-e", events, stdin=PIPE, command=[
        "sh", "-c", script, "sh", *set_user_id(workload("split", 0.005))])
    descriptors = f"/proc/{recorder.pid}/fd"
    at_first = len(os.listdir(descriptors))
    recorder.wait_for("done", "stdout")
    wait_until(lambda: len(os.listdir(descriptors)) < at_first + 80, "closed counters")
    recorder.open_gate().wait()
    ids = [agent.dump(chunk).count(" ... id:") for chunk in agent.chunks()]
    assert min(ids) == max(ids) > 0


@pytest.mark.parametrize("events", ["cpu-clock:S", "{cpu-clock,page-faults}:S"])
def test_a_group_read_follows_set_user_id_programs(agent, collector, filtering, set_user_id,
                                                   events):
    stolen = stolen_seconds()
    output = record(agent, collector, "command", [
        "sh", "-c", '"$@"; "$@"; "$@"; times', "sh", *set_user_id(workload("split", 0.4))],
        "-F", 999, "-e", events)
    sampled, unsampled = seconds(collector.report(event="cpu-clock"))
    truth = seconds_of_times(output)
    assert 0.85 * truth < sampled + unsampled < 1.15 * truth + stolen_seconds() - stolen
    assert sampled > unsampled


def test_set_user_id_programs_that_end_before_the_agent_looks_have_an_exit(agent, filtering,
                                                                           set_user_id):
    recorder = agent.start_recording(stdin=PIPE, command=[
        "sh", "-c", 'read line; "$@"; "$@"; echo done', "sh",
        *set_user_id(workload("short_tasks", 3, 0.001))])
    recorder.signal(signal.SIGSTOP)
    recorder.open_gate().wait_for("done", "stdout")
    recorder.signal(signal.SIGCONT)
    recorder.wait()
    assert len({record["pid"] for record in spooled.records(agent, "FORK")}) == 8
    assert spooled.envelopes(agent)[-1]["processes"] == []


def start_thread_exec(processes, first, second):
    """On one CPU, where the two threads' counters meet."""
    process = processes.start(
        ["taskset", "-c", min(os.sched_getaffinity(0)),
         *workload("thread_exec", "--gate", shlex.join(first), f"{shlex.join(second)}; :")],
        stdin=PIPE)
    process.wait_for("ready", "stdout")
    return process


def test_an_older_thread_that_execs_stays_in_the_target(agent, collector, processes, filtering):
    process = start_thread_exec(processes, ["true"], workload("split", 0.5))
    recorder = agent.start_recording("-F", 999, "-p", process.pid, to=collector)
    recorder.signal(signal.SIGSTOP)  # so that only the kernel can follow it
    process.open_gate().wait()
    recorder.signal(signal.SIGCONT)
    recorder.wait()
    assert seconds(collector.report()) == (chance(0.5, 999), little_of(0.5))


def test_a_thread_that_execs_is_no_duplicate_of_the_first(agent, processes, filtering, set_user_id,
                                                          tracefs):
    """A set-user-id program makes the agent look for duplicates."""
    process = start_thread_exec(processes, set_user_id(workload("split", 0.01)),
                                ["exec", *workload("syscalls", 100)])
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "-p", process.pid)
    process.open_gate().wait()
    recorder.wait()
    assert spooled.totals(agent)[SYSCALL_EVENT] == 101


@pytest.mark.parametrize("target", ["command", "pid"])
@pytest.mark.parametrize("threads", [0, 1])
def test_without_the_rights_short_tasks_are_unsampled_time(user_agent, user, collector, target,
                                                           threads):
    argv = user.command(workload("short_tasks", 300, 0.005, threads))
    truth = float(record(user_agent, collector, target, argv))
    report = collector.report()
    sampled, unsampled = seconds(report)
    assert sampled + unsampled == approx(truth, rel=0.15)
    assert unsampled > 0.5 * truth
    assert any("has no samples" in warning for warning in report["warnings"])


def test_without_the_rights_a_long_task_has_next_to_no_unsampled_time(user_agent, user, collector):
    user_agent.record("--chunk-seconds", 0.2, to=collector,
                      command=user.command(workload("split", 2)))
    sampled, unsampled = seconds(collector.report())
    assert unsampled < 0.15 * sampled


@pytest.mark.parametrize("target", ["command", "pid"])
def test_without_the_rights_a_set_user_id_program_is_unsampled_time(user_agent, collector,
                                                                    set_user_id, target):
    truth = float(record(user_agent, collector, target,
                         set_user_id(workload("short_tasks", 3, 0.25))))
    assert sum(seconds(collector.report())) == approx(truth, rel=0.1)


@pytest.mark.parametrize("target, pause, options", [("command", 0, []),
                                                    ("pid", 1.5, ["--chunk-seconds", 0.2])])
def test_without_the_rights_an_orphan_hides_no_set_user_id_program(
        user_agent, user, collector, set_user_id, target, pause, options):
    orphan = shlex.join(user.command(workload("split", 1)))
    record(user_agent, collector, target,
           ["sh", "-c", f'({orphan} &) | cat; sleep {pause}; "$@"; echo 0', "sh",
            *set_user_id(workload("split", 1))], *options)
    assert sum(seconds(collector.report())) == approx(2, abs=0.35)


@pytest.mark.parametrize("target", ["command", "cgroup"])
@pytest.mark.parametrize("running", [0, 25, 100])
def test_time_off_the_pmu_is_unsampled_time(agent, collector, tmp_path, request, target, running):
    pmu = FakePmu(tmp_path, "intel", running=running)
    argv, args = ["env", "-u", "LD_PRELOAD", *workload("split", 1)], []
    if target == "cgroup":
        cgroup = request.getfixturevalue("cgroup")
        argv, args = cgroup.command(argv), ["--cgroup", cgroup.path]
    agent.record(*args, "-c", 1_000_000, "-e", "cycles,branch-misses,page-faults", to=collector,
                 command=argv, env=pmu.env)

    unsampled = {event["name"].removesuffix(":u"): event["unsampled_ns"] / 1e9
                 for event in collector.stats()["events"]}
    expected = approx(1 - running / 100, rel=0.25, abs=0.1)
    assert unsampled == {"cycles": expected, "branch-misses": expected, "page-faults": 0}
