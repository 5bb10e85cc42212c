"""The default stacks of a whole host on Debian's 6.1 kernel, with the rights to BPF and without."""

import contextlib
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import BUILD, ROOT, wait_until, workload
from harness.guest import URL, Guest
from harness.scenes import PLAY, SCENES, check_scene, read_folded

pytestmark = pytest.mark.slow

PYTHON = Path("/usr/bin/python3").resolve()
LIBRARY = Path("/usr/lib") / PYTHON.name
STEADY = ROOT / "tests/workloads/cpython/steady.py"
PERFMON = ("/usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups"
           " --inh-caps +perfmon --ambient-caps +perfmon")


@pytest.fixture(scope="module")
def guest(module_lab):
    return Guest(module_lab, programs=[BUILD / "tests/unit/test_walk_programs", PYTHON,
                                       *workload("scenes"), *workload("switches"),
                                       *workload("probed_fp")],
                 files=[STEADY, LIBRARY / "os.py", *LIBRARY.glob("encodings/*.py")])


@contextlib.contextmanager
def recording(guest, host, options, wrapper=""):
    pid = guest.run(f"""
        {wrapper} perfleet-agent record --collector {URL} --host {host} --spool /tmp/{host} \\
            -F 50 --chunk-seconds 1 {options} >/tmp/{host}.log 2>&1 &
        until grep -qs ': recording ' /tmp/{host}.log; do kill -0 $!; sleep 0.1; done
        echo $!""").stdout.strip()
    try:
        yield
    finally:
        guest.run(f"kill {pid}; while grep -qs 'State:.[RSD]' /proc/{pid}/status; do "
                  "sleep 0.1; done")


def status_of(guest, host):
    hosts = guest.get("hosts", host=host)["hosts"]
    return hosts[0]["status"]["stacks"] if hosts else {"walked": 0, "finished_from_copy": 0}


def play(guest, host, command, scene):
    """Until the collector has it whole. On a busy machine the guest's agent can be seconds behind,
    and then takes no more copies: such stacks may be cut, but must be marked."""
    def whole(stacks):
        return Counter({stack: count for stack, count in stacks.items()
                        if stack.startswith("_start;")})

    def has_arrived():
        guest.run(command)
        return sum(count for stack, count in whole(stacks_of(guest, host, "scenes")).items()
                   if stack.endswith(f"{SCENES[scene][0]};work")) >= 10

    wait_until(has_arrived, f"samples of {scene}", guest.patience)
    stacks = stacks_of(guest, host, "scenes")
    check_scene(whole(stacks), scene)
    short = sum(count for stack, count in (stacks - whole(stacks)).items()
                if "work" in stack.split(";"))
    assert short <= guest.get("report", host=host, match='{comm="scenes"}')["cut_stacks"]


def stacks_of(guest, host, comm, query=""):
    return read_folded(guest.run(f"wget -q -O - '{URL}/api/v1/export/folded?host={host}"
                                 f"&match=comm=%22{comm}%22{query}'").stdout)


def test_the_verifier_takes_every_program(guest):
    assert "[       OK ] test_every_program_loads" in guest.run("test_walk_programs").stdout


def test_a_whole_host_with_a_python_that_ran_before_the_agent(guest):
    python = guest.run(f"""
        {PYTHON.name} -S -c 'import sys; open("/tmp/up", "w"); exec(open(sys.argv.pop()).read())' \\
            1000 {STEADY} >/dev/null 2>&1 &
        until [ -e /tmp/up ]; do kill -0 $!; sleep 0.1; done; sleep 1; echo $!""").stdout

    def walks_to_the_end():
        status = status_of(guest, "whole")
        return status["walked"] - status["finished_from_copy"] > 100

    with recording(guest, "whole", "-a"):
        wait_until(walks_to_the_end, "walks without a copy", guest.patience)
        guest.run(f"kill {python}")
        play(guest, "whole", "scenes 0.3 signal", "signal")
    assert guest.get("hosts", host="whole")["hosts"][0]["status"]["idle_ticks"] > 0
    stacks = stacks_of(guest, "whole", PYTHON.name)
    named = sum(count for stack, count in stacks.items()
                if re.search(r"^_start;.*;handle [^;]*;render [^;]*;work ", stack))
    assert named > 20 and named > 0.9 * stacks.total(), stacks


def test_a_kprobe_and_a_tracepoint_have_their_stacks_walked(guest):
    guest.run("mount -t tracefs nodev /sys/kernel/tracing\n"
              "echo 'p:test/nap hrtimer_nanosleep' >/sys/kernel/tracing/kprobe_events")
    events = ["test:nap", "syscalls:sys_enter_clock_nanosleep"]
    guest.run(f"perfleet-agent record --collector {URL} --host probed --spool /tmp/probed "
              f"-e {events[0]} -e {events[1]} --filter 'comm == \"scenes\" && common_pid > 1' "
              "-- scenes 0.001 sleep sleep sleep")
    for event in events:
        stacks = stacks_of(guest, "probed", "scenes", f"&event={event}")
        assert stacks.total() >= 3 and all(re.match(rf"{PLAY}scene_sleep;", stack)
                                           for stack in stacks), stacks
    status = status_of(guest, "probed")
    assert status["copy_bytes"] == 0 and status["walked"] >= 6


def test_waits_are_timed_by_kprobes(guest):
    """This kernel throttles whole run queues, and has no tracepoint after a switch."""
    def report(by, comm, **query):
        rows = guest.get("report", host="waits", event="offcpu-time", by=by, limit=0,
                         match=f'comm=~"{comm}"', **query)["rows"]
        return Counter({row[by]: row["total"] for row in rows})

    with recording(guest, "waits", "-a --trace-offcpu"):
        stat = guest.run("""
            switches wakers 5 >&2; switches rally 800 >&2
            mount -t cgroup2 nodev /sys/fs/cgroup
            cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control; mkdir quota
            echo 10000 >quota/cpu.max
            mkfifo /tmp/gate; switches --gate spin 20 </tmp/gate >/tmp/spin &
            exec 3>/tmp/gate
            until grep -qs ready /tmp/spin; do sleep 0.1; done
            echo $! >quota/cgroup.procs; echo >&3
            until grep -q done /tmp/spin; do sleep 0.1; done
            cat quota/cpu.stat; echo max >quota/cpu.max""").stdout
    throttled = int(re.search(r"throttled_usec (\d+)", stat)[1]) * 1000
    # Each throttle holds one to four threads.
    assert 0.9 * throttled < report("wait", "spinner|switches")["throttled"] < 4 * throttled
    assert report("waker", "woken", focus="^await_timer$").keys() - {""} == {"[interrupt]"}
    assert report("waker", "woken", focus="^await_packet$")["waker"] > 0
    assert report("wait", "ksoftirqd/.").keys() <= {"runqueue"}  # it sleeps for lack of work
    symbols = report("symbol", "server")
    assert symbols["rare_nap"] > 4 * 19e6 and symbols["often"] > 0
    assert symbols["pipe_read"] > symbols["finish_task_switch.isra.0"] == 0


@pytest.mark.parametrize("mode, target", [("auto", ""), ("fp", "-a")])
def test_probes_by_name(guest, mode, target):
    """This kernel mends no chain of frame pointers, at an entry or under a return probe."""
    host, program = f"by-name-{mode}", "/usr/bin/probed_fp"
    entry, latency = f"uprobe:{program}:descend", f"latency:{program}:descend"
    usdt = f"usdt:{program}:probed:step"
    guest.run(f"perfleet-agent record --collector {URL} --host {host} --spool /tmp/{host} {target} "
              f"--call-graph {mode} -e {entry} -e '{latency}(retval:int)' --filter 'retval > 0' "
              f"-e '{usdt}(arg0,arg1:string)' --filter 'arg0 < 0' -- {program} descend=3 work=6")
    for event in (entry, latency):
        stacks = stacks_of(guest, host, "probed_fp", f"&event={event}")
        assert sorted(stack[stack.index(";main;"):] for stack in stacks) == [
            ";main;play" + ";descend" * depth for depth in (1, 2, 3)], stacks
    rows = guest.get("report", host=host, event=usdt, by="field_arg0,field_arg1")["rows"]
    assert [(row["field_arg0"], row["field_arg1"], row["samples"]) for row in rows] == [
        ("-5", "some", 3)]


def test_without_cap_bpf_stacks_are_copied(guest):
    guest.run("echo 2 >/proc/sys/kernel/perf_event_paranoid")
    with recording(guest, "copies", "-a", PERFMON):
        play(guest, "copies", f"{PERFMON} scenes 0.3 libc", "libc")
    status = status_of(guest, "copies")
    assert status["method"] == "copies" and "CAP_BPF" in status["missing"]
    assert re.search(r"stacks walked in the kernel +no: .*CAP_BPF",
                     guest.run(f"{PERFMON} perfleet-agent check").stdout)
    assert re.search(r"stacks walked in the kernel +yes", guest.run("perfleet-agent check").stdout)


# Last, so that no other test runs on a kernel whose CPU was taken away.
def test_a_cpu_that_comes_back_has_its_stacks_walked(guest):
    online = "/sys/devices/system/cpu/cpu1/online"
    with recording(guest, "back", "-a"):
        guest.run(f"echo 0 >{online}; echo 1 >{online}")
        play(guest, "back", "taskset 2 scenes 0.3 plain", "plain")
