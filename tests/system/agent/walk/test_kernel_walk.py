"""The default --call-graph auto: every kind of event, code that changes, and no rights to BPF."""

import re
import signal
from subprocess import PIPE

import pytest

from harness import SYSCALL_EVENT, spooled, wait_until, workload
from harness.elf import build_c
from harness.recorded_host import ROOMY
from harness.runtimes import run_recorded
from harness.scenes import FLAGS, PLAY, check_scene, read_folded

pytestmark = pytest.mark.usefixtures("root")

CLOCK = ["-e", "cpu-clock:u", "-F", 2000]
SLEEP = rf"{PLAY}scene_sleep;.*nanosleep"

# The size of its frame differs from build to build, and its addresses do not.
PLUGIN = r"""
__attribute__((noipa)) void NAME(void (*work)(void))
{
    volatile char frame[SIZE];
    frame[0] = 1;
    work();
    frame[1] = 1;
}
"""
# host ROUNDS close|keep LIBRARY...: calls work through the function that each is named after.
# SIGUSR1 ends a call early.
PLUGIN_HOST = r"""
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
static volatile sig_atomic_t signalled;
static void on_signal(int number) { signalled = 1; }
__attribute__((noipa)) static void work(void)
{
    for (clock_t end = clock() + atoi(getenv("MICROSECONDS")); clock() < end && !signalled;)
        for (volatile int i = 0; i < 20000; i++) {}
    signalled = 0;
}
int main(int argc, char **argv)
{
    signal(SIGUSR1, on_signal);
    for (int round = atoi(argv[1]); round > 0; round--) {
        for (int i = 3; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            ((void (*)(void (*)(void)))dlsym(library, getenv("NAME") ?: basename(argv[i])))(work);
            if (!strcmp(argv[2], "close"))
                dlclose(library);
        }
    }
}
"""


def stacks_of(collector, **query):
    return read_folded(collector.get("export/folded", weight="samples", **query).body.decode())


def share(stacks, pattern):
    return sum(count for stack, count in stacks.items() if re.match(pattern, stack)) / \
        stacks.total()


def status_of(collector):
    return collector.hosts()["alpha"]["status"]["stacks"]


def test_only_the_first_samples_bring_a_copy(lab):
    command = workload("scenes", 0.5, "plain", "libc", "thread")
    collector = run_recorded(lab, command, *CLOCK)
    for scene in ("plain", "libc", "thread"):
        check_scene(stacks_of(collector), scene)
    status = status_of(collector)
    assert (status["method"], status["missing"]) == ("kernel", None)
    assert status["walked"] > 2000 and status["finished_from_copy"] < status["walked"] / 2


@pytest.mark.parametrize("options, event", [
    (["-e", "context-switches/period=1/"], "context-switches"),
    (["-e", "sched:sched_switch"], "sched:sched_switch"),
    (["--trace-offcpu"], "offcpu-time"),
    (["-e", "{sched:sched_switch,cpu-clock}:S", "-c", 1], "sched:sched_switch"),
])
def test_every_kind_of_event_has_whole_stacks(agent, collector, tracefs, options, event):
    agent.record(*options, to=collector, command=workload("scenes", 0.001, *["sleep"] * 50))
    stacks = stacks_of(collector, event=event, focus="^scene_sleep$")
    assert stacks.total() >= 50 and share(stacks, rf"{PLAY}scene_sleep") == 1
    assert share(stacks, SLEEP) > 0.5
    assert status_of(collector)["copy_bytes"] == 0


def test_a_tracepoint_with_a_longer_period_has_copies(agent, collector, tracefs):
    agent.record("-c", 10, "-e", SYSCALL_EVENT, "-F", 99, "-e", "cpu-clock", to=collector,
                 command=["taskset", "1", *workload("syscalls", 1000)])
    stacks = stacks_of(collector, event=SYSCALL_EVENT)
    assert stacks.total() == 100 and share(stacks, r"_start;.*;main;make_calls;") == 1
    assert status_of(collector)["copy_bytes"] == 16 << 10


@pytest.mark.parametrize("kind", ["pid", "cgroup"])
def test_no_hit_of_another_task_is_walked(lab, agent, collector, tracefs, cgroup, kind):
    target = lab.processes.start_gated(workload("syscalls", 300))
    cgroup.add(target.pid)
    chosen = ["-p", target.pid] if kind == "pid" else ["--cgroup", cgroup.path]
    recorder = agent.start_recording("-e", SYSCALL_EVENT, *chosen, to=collector)
    lab.processes.run(workload("syscalls", 100_000))
    target.open_gate().wait()
    recorder.stop()
    assert share(stacks_of(collector), r"_start;.*;main;make_calls;") == 1
    assert collector.samples() == status_of(collector)["walked"] == 300
    assert collector.stats()["loss"]["lost_events"] == 0


def test_a_full_ring_loses_whole_samples_and_mixes_no_stacks(lab, agent, collector, tracefs):
    target = lab.processes.start_gated(workload("syscalls", 50_000, 2))
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "-m", 16, "-p", target.pid, to=collector)
    with recorder.frozen():
        target.open_gate().wait()
    recorder.wait()
    stats = collector.stats()
    assert stats["loss"]["lost_events"] > 0
    assert stats["events"][0]["samples"] + stats["loss"]["lost_events"] == 100_000


def test_copies_crowd_no_samples_out_while_the_agent_is_held_up(lab, agent, collector):
    """Together the stacks are five times as large as the ring."""
    target = lab.processes.start(["sh", "-c", 'read line; exec "$@"', "sh",
                                  *workload("scenes", 0.3, "deep")], stdin=PIPE)
    recorder = agent.start_recording("-F", 499, "-p", target.pid, to=collector)
    with recorder.frozen():
        target.open_gate().wait()
    recorder.wait()
    assert collector.samples() > 100 and collector.stats()["loss"]["lost_events"] == 0


def test_ticks_that_interrupt_a_walk_are_unsampled_time(agent, collector, tracefs):
    """Without that, about a third of the time would be missing."""
    recorder = agent.record("-F", 5000, "-e", "cpu-clock", "-c", 1, "-e", "raw_syscalls:sys_exit",
                            to=collector, command=["bash", "-c", 'TIMEFORMAT="%U %S"; time "$@"',
                                                   "bash", *workload("syscalls", 150_000)])
    seconds = sum(map(float, re.search(r"^([\d.]+) ([\d.]+)$", recorder.stderr, re.M).groups()))
    event = collector.stats(event="cpu-clock")["events"][0]
    counted = event["period"] + event["unsampled_ns"] + event["lost_events"] * 200_000
    assert event["unsampled_ns"] > 0 and counted / 1e9 == pytest.approx(seconds, rel=0.15)


def build_plugin(directory, name, size):
    return build_c(directory / name, PLUGIN, *FLAGS, "-shared", f"-DNAME={name}", f"-DSIZE={size}")


def test_a_library_that_takes_the_place_of_another_gets_no_wrong_caller(lab, agent, collector):
    host = build_c(lab.directory / "host", PLUGIN_HOST, *FLAGS)
    plugins = [build_plugin(lab.directory, "small", 1000),
               build_plugin(lab.directory, "large", 3000)]
    target = lab.processes.start([host, 1, "close", *plugins], env={"MICROSECONDS": 600_000_000})
    recorder = agent.start_recording(*CLOCK, *ROOMY, "--chunk-seconds", 0.1, "-p", target.pid,
                                     to=collector)

    def whole(name):
        return collector.samples(focus=f"^{name}$") and sum(
            count for stack, count in stacks_of(collector).items()
            if re.match(rf"_start;[^;]+;[^;]+;main;{name};work", stack))

    wait_until(lambda: whole("small") >= 100, "the first library")
    with recorder.frozen():  # so the kernel goes on with the rules of the first
        target.signal(signal.SIGUSR1)
        until = target.cpu_seconds() + 0.2
        wait_until(lambda: target.cpu_seconds() > until, "work in the second library")
    wait_until(lambda: whole("large") >= 100, "the second library")
    recorder.stop()
    stacks = stacks_of(collector, focus="^work$")
    cut = share(stacks, r"large;work")
    assert cut > 0 and share(stacks, r"(_start;[^;]+;[^;]+;main;(small|large)|large);work") == 1
    assert collector.stats(focus="^work$")["events"][0]["cut_share"] == pytest.approx(cut)


def test_a_process_with_more_libraries_than_a_space_holds(lab):
    host = build_c(lab.directory / "host", PLUGIN_HOST, *FLAGS)
    image = build_plugin(lab.directory, "plugin", 1000).read_bytes()
    plugins = [lab.directory / f"plugin-{number}" for number in range(300)]
    for plugin in plugins:
        plugin.write_bytes(image)
    collector = run_recorded(lab, [host, 2, "keep", *plugins], *CLOCK,
                             env={"MICROSECONDS": 1500, "NAME": "plugin"})
    assert share(stacks_of(collector, focus="^work$"), r"_start;[^;]+;[^;]+;main;plugin;work") == 1


def test_a_reload_changes_the_method(lab, agent, collector):
    config = lab.directory / "agent.ini"
    config.write_text("call-graph = fp\n")
    target = lab.processes.start(workload("scenes", 600, "plain"), stdin=PIPE)
    recorder = agent.start_recording("--config", config, "--chunk-seconds", 0.1, *CLOCK, "-p",
                                     target.pid, to=collector)
    for step, (mode, method) in enumerate([("auto", "kernel"), ("dwarf", "copies"),
                                           ("fp", "frame_pointers"), ("auto", "kernel")]):
        config.write_text(f"call-graph = {mode}\n[labels]\nstep = {step}\n")
        recorder.signal(signal.SIGHUP)
        match = f'step="{step}"'
        wait_until(lambda: collector.samples(match=match) >= 100, f"samples with {mode}")
        # It is the old stream's until that one's last chunk is there.
        wait_until(lambda: status_of(collector)["method"] == method, f"the status of {mode}")
        whole = share(stacks_of(collector, match=match), rf"{PLAY}scene_plain")
        assert whole == 0 if mode == "fp" else whole > 0.98
    recorder.stop()


def test_without_bpf_stacks_are_copied_and_the_user_is_told(user, user_agent, collector):
    user_agent.record(*CLOCK, to=collector,
                      command=user.command(workload("scenes", 0.1, "plain", "libc")))
    check_scene(stacks_of(collector), "plain")
    check_scene(stacks_of(collector), "libc")
    status = status_of(collector)
    assert status["method"] == "copies" and "CAP_BPF" in status["missing"]
    answer = user_agent.run("check").stdout
    assert re.search(r"stacks walked in the kernel +no: .*copies.*CAP_BPF", answer)
    assert re.search(r"Python, Java, Node, Ruby and PHP +no: .*perf map", answer)


def test_without_bpf_a_small_ring_takes_smaller_copies(user, user_agent):
    user_agent.record("-m", 4, command=user.command(workload("split", 0.2)))
    assert spooled.envelopes(user_agent)[-1]["status"]["stacks"]["copy_bytes"] == 1024
    assert spooled.totals(user_agent).total() > 5
