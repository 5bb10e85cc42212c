"""Waits that go on, and threads that were asleep before the agent saw them."""

import ctypes
import itertools
import os
import re
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import spooled, wait_until, workload
from harness.live_recording import LiveRecording
from harness.machine import require_program
from harness.runtimes import functions, only

FLAGS = ["--trace-offcpu", "--chunk-seconds", 0.2]
PR_CAPBSET_DROP, CAP_SYS_ADMIN, CAP_BPF = 24, 21, 39

pytestmark = pytest.mark.usefixtures("tracefs")


def drop_bpf():
    for capability in (CAP_SYS_ADMIN, CAP_BPF):
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0


@pytest.fixture(params=["with BPF", "without BPF"])
def rights(request):
    return {"preexec_fn": drop_bpf} if request.param == "without BPF" else {}


def blocked_thread(process):
    """The tid of the thread in stuck_request, once it waits for the lock."""
    process.wait_for("^blocking$", "stdout")
    tasks = Path(f"/proc/{process.pid}/task")
    task, = (task for task in tasks.iterdir() if task.name != tasks.parent.name)
    wait_until(lambda: "futex" in (task / "wchan").read_text(), "the thread to block")
    return int(task.name)


def start_stuck(processes):
    stuck = processes.start(workload("stuck"), stdin=PIPE)
    return stuck, blocked_thread(stuck)


def switches(tid):
    return re.findall(r"ctxt_switches:\s+(\d+)", Path(f"/proc/{tid}/status").read_text())


def await_cuts(agent, count):
    before = len(agent.chunks())
    wait_until(lambda: len(agent.chunks()) >= before + count, "more cuts")


def await_pieces(agent, tid):
    wait_until(lambda: agent.chunks() and re.search(rf" tid={tid} event=offcpu-time .* goes_on",
                                                    agent.dump(agent.chunks()[-1])), "a piece")
    await_cuts(agent, 1)


def waits_of(agent, tid):
    return [sample for sample in spooled.records(agent, "SAMPLE")
            if sample["event"] == "offcpu-time" and int(sample["tid"]) == tid]


def pieces_of(agent, tid):
    """Those of the thread's longest wait in time order, each with its start and end."""
    pieces = waits_of(agent, tid)
    for piece in pieces:
        piece["end"] = int(piece["time"].replace(".", ""))
        piece["start"] = piece["end"] - int(piece["period"])
        piece["began"] = piece["end"] - int(piece["elapsed"])
    longest = max(pieces, key=lambda piece: int(piece["elapsed"]))
    return sorted((piece for piece in pieces if piece["began"] == longest["began"]),
                  key=lambda piece: piece["end"])


def check_one_wait(pieces, gap=0):
    assert len(pieces) >= 2
    assert pieces[0]["start"] == pieces[0]["began"]
    assert all(0 <= b["start"] - a["end"] <= gap for a, b in itertools.pairwise(pieces))
    assert ["goes_on" in piece for piece in pieces] == [True] * (len(pieces) - 1) + [False]


def stuck_stacks(perf, chunk, tid):
    """As stock perf reads them from one chunk."""
    script = perf.read("script", chunk, "-F", "tid,event,ip,sym").stdout
    return [stack for stack in script.split("\n\n") if re.match(rf"\s*{tid}\s+offcpu-time", stack)]


def test_a_wait_shows_while_it_goes_on(lab, agent, collector, rights):
    recorder = agent.start_recording(*FLAGS, command=workload("stuck"), stdin=PIPE, to=collector,
                                     **rights)

    def waited():
        if not collector.samples(event="offcpu-time"):
            return 0
        return collector.report(event="offcpu-time", focus="^stuck_request$")["period"]

    first = wait_until(waited, "the stuck thread")
    wait_until(lambda: waited() > first, "more of its wait")
    assert "joined" not in recorder.stdout
    recorder.open_gate().open_gate().wait()


def test_a_thread_stuck_before_the_recording_counts_from_its_start(processes, agent, perf, rights):
    stuck, tid = start_stuck(processes)
    before = switches(tid)
    recorder = agent.start_recording(*FLAGS, "-p", stuck.pid, **rights)
    await_pieces(agent, tid)
    assert switches(tid) == before
    stuck.open_gate().wait_for("^joined$", "stdout")
    recorder.stop()

    pieces, envelopes = pieces_of(agent, tid), spooled.envelopes(agent)
    check_one_wait(pieces)
    assert envelopes[0]["origin"]["perf_ns"] <= pieces[0]["start"]
    assert pieces[0]["start"] <= envelopes[0]["target"]["since_ns"]
    cuts = [e["end_ns"] for e in envelopes if pieces[0]["end"] <= e["end_ns"] < pieces[-1]["end"]]
    assert [piece["end"] for piece in pieces[:-1]] == cuts
    for chunk in (c for c in agent.chunks() if spooled.envelope_of(c)["end_ns"] in cuts[:2]):
        stack, = stuck_stacks(perf, chunk, tid)
        assert re.search(r"futex.*pthread_mutex_lock.*stuck_request", stack, re.S)
        assert "start_thread" in stack or rights  # /proc does not give the frame pointer


def test_a_sleeper_counts_while_it_is_in_the_cgroup(processes, agent, perf, cgroup, rights):
    stuck, tid = start_stuck(processes)
    recorder = agent.start_recording(*FLAGS, "--cgroup", cgroup.path, **rights)
    await_cuts(agent, 1)
    outside_until = spooled.envelopes(agent)[-1]["end_ns"]
    cgroup.add(stuck.pid)

    def newest_has_it():
        return stuck_stacks(perf, agent.chunks()[-1], tid)

    assert "stuck_request" in wait_until(newest_has_it, "the sleeper")[0]
    (cgroup.path.parent / "cgroup.procs").write_text(str(stuck.pid))
    wait_until(lambda: not newest_has_it(), "the sleeper to be left out")
    await_cuts(agent, 1)
    recorder.stop()

    pieces = pieces_of(agent, tid)
    assert outside_until < pieces[0]["start"]
    assert pieces[-1]["end"] < spooled.envelopes(agent)[-1]["end_ns"]
    assert not newest_has_it()


def test_a_sleeper_that_is_moved_back_counts_again(processes, agent, perf, cgroup, rights):
    stuck, tid = start_stuck(processes)
    cgroup.add(stuck.pid)
    recorder = agent.start_recording(*FLAGS, "--cgroup", cgroup.path, **rights)
    await_pieces(agent, tid)
    (cgroup.path.parent / "cgroup.procs").write_text(str(stuck.pid))
    wait_until(lambda: not stuck_stacks(perf, agent.chunks()[-1], tid), "it to be left out")
    cgroup.add(stuck.pid)
    await_pieces(agent, tid)
    recorder.stop()


def test_a_program_that_another_thread_has_started_shows_its_wait(agent, rights):
    """The first thread has an EXIT, and the other one takes its tid."""
    source = ("import os, threading\n"
              "threading.Thread(target=os.execv, args=('/bin/sh', "
              "['sh', '-c', 'echo $$; read line'])).start()")
    recorder = agent.start_recording(*FLAGS, command=["/usr/bin/python3", "-c", source],
                                     stdin=PIPE, **rights)
    pid = recorder.wait_for(r"^(\d+)\n", "stdout")[1]
    await_cuts(agent, 2)
    await_pieces(agent, pid)
    recorder.open_gate().wait(None)


# The first nap that makes no switch was ended by its timer while the thread was still on its CPU.
WOKEN_EARLY = """
import os, resource, time
with open("/proc/self/timerslack_ns", "w") as slack:
    slack.write("1")
nap, sleeps = 1e-4, None
while sleeps != (sleeps := resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw):
    time.sleep(nap := nap * 0.95)
os.read(0, 1)
"""


def test_a_wake_up_ahead_of_a_sleep_does_not_end_it(processes, agent, root):
    python = processes.start(["sh", "-c", 'read line; exec /usr/bin/python3 -c "$0"', WOKEN_EARLY],
                             stdin=PIPE)
    recorder = agent.start_recording(*FLAGS, "-p", python.pid)
    python.popen.stdin.write(b"\n")
    python.popen.stdin.flush()
    wait_until(lambda: Path(f"/proc/{python.pid}/comm").read_text() == "python3\n" and
               "pipe" in Path(f"/proc/{python.pid}/wchan").read_text(), "the read")
    await_cuts(agent, 2)
    recorder.stop()
    last = max(waits_of(agent, python.pid), key=lambda wait: float(wait["time"]))
    assert last["state"] == "asleep"


def test_a_sleep_goes_on_across_a_reload(processes, agent, perf, tmp_path, rights):
    stuck, tid = start_stuck(processes)
    config = tmp_path / "agent.ini"
    config.write_text("[labels]\nv = 1\n")
    recorder = agent.start_recording(*FLAGS, "--config", config, "-p", stuck.pid, **rights)
    config.write_text("[labels]\nv = 2\n")
    recorder.signal(signal.SIGHUP)
    recorder.wait_for("reloaded")
    recorder.stop()

    pieces, envelopes = pieces_of(agent, tid), spooled.envelopes(agent)
    check_one_wait(pieces, gap=1)
    assert envelopes[-1]["labels"] == {"v": "2"}
    assert pieces[0]["start"] <= envelopes[0]["target"]["since_ns"]
    assert pieces[-1]["end"] == envelopes[-1]["end_ns"]
    assert all("stuck_request" in stack
               for chunk in agent.chunks() for stack in stuck_stacks(perf, chunk, tid))


def test_an_import_of_a_download_keeps_the_details(lab, processes, agent, collector):
    stuck, tid = start_stuck(processes)
    recorder = agent.start_recording(*FLAGS, "-p", stuck.pid)
    await_pieces(agent, tid)
    recorder.stop()
    recorded = waits_of(agent, tid)
    agent.flush(collector)
    importer = lab.agent("beta")
    importer.import_file(collector.download(lab.directory / "perf.data"))

    def details(pieces):
        return {(p["period"], p["state"], "goes_on" in p) for p in pieces}

    assert len(recorded) >= 2
    assert details(waits_of(importer, tid)) == details(recorded)
    assert max(int(p["elapsed"]) for p in waits_of(importer, tid)) \
        == pytest.approx(max(int(p["elapsed"]) for p in recorded), rel=0.011)


# Each prints "blocking", and then reads its standard input two calls down.
STUCK_PROGRAMS = {
    "python": ("/usr/bin/python3", "stuck.py", """import os
def stuck_request(): print("blocking", flush=True); os.read(0, 1)
def serve(): stuck_request()
serve()"""),
    "java": ("java", "Stuck.java", """public class Stuck {
static void stuck_request() throws Exception { System.out.println("blocking"); System.in.read(); }
static void serve() throws Exception { stuck_request(); }
public static void main(String[] args) throws Exception { serve(); } }"""),
    "javascript": ("node", "stuck.js", """const fs = require("fs");
function stuck_request() { fs.writeSync(1, "blocking\\n"); fs.readSync(0, Buffer.alloc(1)); }
function serve() { stuck_request(); }
serve();"""),
    "ruby": ("ruby", "stuck.rb", """def stuck_request; puts "blocking"; $stdout.flush; gets; end
def serve; stuck_request; end
serve"""),
    "php": ("php", "stuck.php", """<?php
function stuck_request() { echo "blocking\\n"; fgets(STDIN); }
function serve() { stuck_request(); }
serve();"""),
}


def reads_input(pid):
    """Whether a thread is in a system call whose first argument is descriptor 0."""
    calls = (Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
             for tid in os.listdir(f"/proc/{pid}/task"))
    return any(call[1:2] == ["0x0"] for call in calls)


@pytest.mark.parametrize("language", [
    language if language == "python" else pytest.param(language, marks=pytest.mark.slow)
    for language in STUCK_PROGRAMS])
def test_a_runtime_that_is_already_stuck_has_its_frames(lab, language):
    program, name, source = STUCK_PROGRAMS[language]
    (lab.directory / name).write_text(source)
    stuck = lab.processes.start([require_program(program), lab.directory / name], stdin=PIPE)
    stuck.wait_for("^blocking$", "stdout")
    wait_until(lambda: reads_input(stuck.pid), "the read")
    recording = LiveRecording(lab, "--trace-offcpu", "-p", stuck.pid)

    def is_stuck(stack):
        return re.search(r"serve \S*stuck_request", " ".join(functions(only(language, stack))))

    profile = recording.wait(lambda profile: profile.count(is_stuck), event="offcpu-time",
                             focus="stuck_request")
    recording.stop()
    assert profile.cut_share == 0
