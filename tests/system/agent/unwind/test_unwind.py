"""Stacks without frame pointers: --call-graph dwarf, imported DWARF samples, and cut stacks."""

import contextlib
import ctypes
import glob
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import lz4.frame
import pytest

from harness import SYSCALL_EVENT, crafted, wait_until, workload
from harness.elf import build_c, build_go, build_id, split_debug
from harness.recorded_host import ROOMY, Host
from harness.scenes import PLAY, SCENES, build_scenes, check_scene, read_folded
from harness.stacks import compare_stacks, perf_stacks

CLOCK = ["-e", "cpu-clock:u", "-F", 2000]
DWARF = ["--call-graph", "dwarf", *CLOCK]
FP = ["--call-graph", "fp", *CLOCK]
SECRET = "hunter2!"


@pytest.fixture(scope="module")
def played(module_lab, shared_collector):
    """The ring holds all of its samples."""
    return Host(module_lab, shared_collector).record(
        "--call-graph", "dwarf", "-e", "cpu-clock:u", "-F", 1300, *ROOMY, "--chunk-seconds", 0.2,
        command=workload("scenes", 0.08, *SCENES, "deep"))


@pytest.mark.parametrize("scene", SCENES)
def test_stacks_are_whole(played, scene):
    check_scene(played.stacks(), scene)
    assert played.cut(f"^(scene_{scene}|{SCENES[scene][0]})$") == 0


def test_a_stack_larger_than_the_copy_is_cut_and_a_larger_copy_cures_it(played, host, tmp_path):
    assert played.cut("^descend$") > 0.9
    config = tmp_path / "agent.ini"
    config.write_text("call-graph = DWARF, 64K\n")
    host.record("--config", config, "-g", *CLOCK, command=workload("scenes", 0.03, "deep"))
    assert host.cut("^descend$") == 0
    stack = host.stacks().most_common()[0][0]
    assert re.fullmatch(rf"{PLAY}scene_deep;(descend;){{300}}work", stack)


def without_section_headers(path):
    """Returns a debug file, for the names."""
    debug = shutil.copy(path, path.with_suffix(".debug"))
    image = bytearray(path.read_bytes())
    struct.pack_into("<Q", image, 40, 0)
    struct.pack_into("<HH", image, 60, 0, 0)
    path.write_bytes(image)
    return debug


DEBUG_FRAME = ["-g", "-fno-asynchronous-unwind-tables"]
BUILDS = {
    "static": (["-static"], None),
    "not PIE, linked by lld": (["-no-pie", "-fuse-ld=lld"], None),
    "without a build-id": (["-Wl,--build-id=none"], None),
    "without section headers": ([], without_section_headers),
    "packed .debug_frame": ([*DEBUG_FRAME, "-gz"], None),
    ".zdebug_frame": ([*DEBUG_FRAME, "-gz=zlib-gnu"], None),
    ".debug_frame in a debug file": (DEBUG_FRAME, lambda path: split_debug(path, link=True)),
}


@pytest.mark.parametrize("build", BUILDS)
def test_builds(host, tmp_path, build):
    flags, finish = BUILDS[build]
    # Each has an id of its own, since the collector keeps the first symbols for an id.
    program = build_scenes(tmp_path / "scenes", f"-Wl,--build-id=0x{build.encode().hex()[:40]}",
                           *flags)
    if finish:
        debug = finish(program)
        host.collector.put(f"symbols/{build_id(debug)}", debug.read_bytes(), status=200)
    scenes = ["plain", "signal"] + ["plt"] * (build == "not PIE, linked by lld")
    host.record(*DWARF, *ROOMY, command=[program, 0.06, *scenes])
    for scene in scenes:
        check_scene(host.stacks(), scene)
    assert host.cut("^work$") == 0


def test_a_program_that_is_deleted_before_its_samples_are_read(host, processes, tmp_path):
    program = build_scenes(tmp_path / "scenes", "-Wl,--build-id=0xde1e7ed0")
    shell = processes.start(["sh", "-c", 'read gate; "$0" --gate 0.2 plain; rm "$0"', program],
                            stdin=subprocess.PIPE)
    recording = host.agent.start_recording("--call-graph", "dwarf,4096", "-e", "cpu-clock:u",
                                           "-F", 200, "-p", shell.pid, to=host.collector)
    shell.open_gate().wait_for("ready", "stdout")

    def frozen_with_the_program():
        """An agent that runs on closes a program that stays without samples."""
        recording.freeze()
        if (recording.holds(program)
                or not host.collector.post("symbols/de1e7ed0/offer").json()["wanted"]):
            return True
        recording.signal(signal.SIGCONT)
        return False

    wait_until(frozen_with_the_program, "the agent to open the program")
    shell.open_gate().wait()
    recording.signal(signal.SIGCONT)
    recording.wait()
    check_scene(host.stacks(), "plain")


SMALL_32 = r"""
#define NAMED __attribute__((noipa)) static
NAMED void leaf(void) { for (volatile int i = 0; i < 100000000; i++) {} }
NAMED void middle(void) { volatile char frame[100]; leaf(); frame[0] = 0; }
__attribute__((used)) NAMED void begin(void) { middle(); __asm__("int $0x80" : : "a"(1), "b"(0)); }
__asm__(".globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined eip;"
        "call begin; .cfi_endproc; .size _start, . - _start");
"""


def test_a_32_bit_process(host, processes, tmp_path):
    try:
        program = build_c(tmp_path / "small", SMALL_32, "-m32", "-static", "-nostdlib",
                          "-fomit-frame-pointer")
        processes.run([program])
    except (AssertionError, OSError):
        pytest.skip("needs a kernel that runs i386 programs")
    host.record(*DWARF, command=[program])
    assert host.stacks().most_common()[0][0] == "_start;begin;middle;leaf"
    assert host.cut("^leaf$") == 0


@pytest.mark.parametrize("mode, flags, callers", [
    ("dwarf", [], "runtime.main;main.main"),
    ("dwarf", ["-ldflags=-w"], "runtime.main;main.main"),
    ("fp", [], "runtime.main")])
def test_go(host, tmp_path, mode, flags, callers):
    """spin is a leaf without a frame, so its frame pointer passes over its caller."""
    host.record("--call-graph", mode, *CLOCK, command=[build_go(tmp_path / "spin", *flags)])
    stack = host.stacks().most_common()[0][0]
    assert re.fullmatch(rf"runtime.goexit(.abi0)?;{callers};main.spin", stack)
    assert host.cut(r"^main\.spin$") < 0.1


def test_kernel_frames_groups_and_sleeps(host, tracefs):
    host.record("--call-graph", "dwarf", "--trace-offcpu", "-F", 2000, *ROOMY,
                "-e", "{cpu-clock,task-clock}:S",
                command=workload("scenes", 0.05, "plain", "sleep"))
    for event in ("cpu-clock", "task-clock"):
        check_scene(host.stacks(event=event), "plain")
    sleeps = host.stacks(event="offcpu-time", weight="period", focus="nanosleep")
    sleep = sleeps.most_common()[0][0]
    assert re.match(rf"{PLAY}scene_sleep;.*nanosleep.*;schedule", sleep)


def test_a_running_process_without_root(user, user_agent, collector, processes):
    target = processes.start_gated(user.command(workload("scenes", 0.05, "libc")), **user.options)
    recording = user_agent.start_recording(*DWARF, "-p", target.pid, to=collector)
    target.open_gate().wait()
    recording.wait()
    check_scene(read_folded(collector.get("export/folded").body.decode()), "libc")


def test_reloading_changes_the_mode(host, processes, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("call-graph = fp\n")
    target = processes.start_gated(workload("scenes", 0.05, "plain"))
    recording = host.agent.start_recording("--config", config, "-e", "cpu-clock:u", "-F", 500,
                                           "-p", target.pid, to=host.collector)
    config.write_text("call-graph = dwarf,8192\n")
    recording.signal(signal.SIGHUP)
    recording.wait_for("reloaded the settings")
    target.open_gate().wait()
    recording.wait()
    check_scene(host.stacks(), "plain")


def test_reloading_into_groups_and_sleeps(host, processes, tracefs, tmp_path):
    config = tmp_path / "agent.ini"
    group = "[clocks]\nevent = {cpu-clock,task-clock}:S\nfrequency = 500\n"
    config.write_text("call-graph = fp\n" + group)
    target = processes.start_gated(workload("scenes", 0.05, "plain", "sleep"))
    recording = host.agent.start_recording("--config", config, "-p", target.pid, to=host.collector)
    config.write_text("call-graph = dwarf,8192\ntrace-offcpu = yes\n" + group)
    recording.signal(signal.SIGHUP)
    recording.wait_for("reloaded the settings")
    target.open_gate().wait()
    log = recording.wait().stderr
    # Past 16 CPUs, rings are no larger with dwarf.
    cpus = len(glob.glob("/sys/devices/system/cpu/cpu[0-9]*"))
    assert re.findall(r"the rings keep their (\d+) KiB", log) == (["512"] if cpus <= 16 else [])
    for event in ("cpu-clock", "task-clock"):
        check_scene(host.stacks(event=event), "plain")
    sleeps = host.stacks(event="offcpu-time", weight="period", focus="nanosleep")
    assert re.match(rf"{PLAY}scene_sleep;.*nanosleep.*;schedule", sleeps.most_common()[0][0])


def unpacked(data):
    """data, and the content of its LZ4 frames: a chunk's foreign records have their own."""
    return data + b"".join(lz4.frame.decompress(data[frame.start():])
                           for frame in re.finditer(b"\x04\x22\x4d\x18", data))


def check_spool_keeps_the_secret(agent):
    files = [path for path in agent.spool.rglob("*") if path.is_file()]
    assert sum(int(n) for chunk in agent.chunks()
               for n in re.findall(r"\bSAMPLE\W+(\d+)$", agent.dump(chunk)[-2000:], re.M)) > 20
    for file in files:
        assert SECRET.encode()[:6] not in unpacked(file.read_bytes()), file


@pytest.mark.parametrize("scene", ["secret", "moved"])
@pytest.mark.parametrize("mode", ["dwarf", "fp"])
def test_a_secret_on_the_stack_stays_on_the_host(agent, mode, scene):
    agent.record("--call-graph", mode, *CLOCK, command=workload("scenes", 0.05, scene),
                 env={"SECRET": SECRET})
    check_spool_keeps_the_secret(agent)


def test_a_secret_in_an_import_stays_on_the_host(agent, perf, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    data = perf.record(tmp_path / "perf.data", *DWARF, command=workload("scenes", 0.05, "secret"))
    assert data.read_bytes().count(SECRET.encode()) > 1000
    agent.import_file(data)
    check_spool_keeps_the_secret(agent)


@pytest.mark.parametrize("stack_size", [1024, 65528])
def test_a_secret_in_simpleperfs_failed_unwinding_stays_on_the_host(agent, tmp_path, stack_size):
    kernel_symbol, split, split_end, unwinding_result = 32769, 32772, 32773, 32776

    def framed(kind, body):
        return struct.pack("<IHH", kind, *divmod(8 + len(body), 1 << 16)) + body

    def written(kind, body):
        whole = framed(kind, body)
        if len(whole) <= 0xffff:
            return [whole]
        return [framed(split, whole[at:at + 0xfff0])
                for at in range(0, len(whole), 0xfff0)] + [framed(split_end, b"")]

    recording = crafted.Recording()
    for _ in range(30):
        recording.sample(7, [0x1000])
    stack = struct.pack("<64xQ", stack_size) + SECRET.encode() * (stack_size // 8) + bytes(16)
    symbols = written(kernel_symbol, b"harmless" * 10000)
    recording.parts += 2 * [*written(unwinding_result, stack), *symbols]
    done = agent.import_file(recording.write(tmp_path / "perf.data"))
    assert "2 of simpleperf's unwinding results were left out" in done.stderr
    check_spool_keeps_the_secret(agent)
    [chunk] = agent.chunks()
    assert unpacked(chunk.read_bytes()).count(b"harmless") > 19990


def test_an_import_has_the_frames_that_perf_finds(host, perf, tmp_path):
    scenes = ["plain", "libc", "vdso", "plt", "signal", "thread"]
    data = tmp_path / "perf.data"
    # With its build-id cache, without which perf stops in the vDSO.
    perf.run("record", "--no-bpf-event", "-o", data, "--call-graph", "dwarf", "-e", "cpu-clock:u",
             "-F", 1000, *ROOMY, *workload("scenes", 0.05, *scenes))
    host.agent.import_file(data, to=host.collector)
    for scene in scenes:
        check_scene(host.stacks(), scene)
    ours = host.collector.download(tmp_path / "ours.data", host=host.agent.host)
    verdicts = compare_stacks(perf_stacks(perf, ours), perf_stacks(perf, data))
    assert verdicts["same"] >= 0.97 * verdicts.total() > 200, verdicts


def test_an_import_without_build_ids_goes_by_inodes(host, perf, tmp_path):
    data = perf.record(tmp_path / "perf.data", "--no-buildid", *DWARF,
                       command=workload("scenes", 0.05, "libc"))
    host.agent.import_file(data, to=host.collector)
    stack = host.stacks().most_common()[0][0]
    assert re.fullmatch(r"_start;.*;main;.*qsort.*;.+", stack), stack
    event = host.event()
    assert event["cut_stacks"] < 0.2 * event["samples"]


@pytest.mark.parametrize("options", [[], ["--no-buildid"]])
def test_an_import_whose_file_was_overwritten_has_cut_stacks(host, perf, tmp_path, options):
    program = build_scenes(tmp_path / "scenes", "-Wl,--build-id=0x901e901e")
    data = perf.record(tmp_path / "perf.data", *options, *DWARF, command=[program, 0.03, "plain"])
    # Only the id differs, so the rules would fit if they were taken.
    other = build_scenes(tmp_path / "other", "-Wl,--build-id=0x07e807e8")
    program.write_bytes(other.read_bytes())
    host.agent.import_file(data, to=host.collector)
    event = host.event()
    assert event["cut_stacks"] >= 0.8 * event["samples"] > 20


def test_overload_is_counted_loss(host, processes, tracefs):
    """Samples of 64 KiB come faster than any agent reads them, and this one is stopped as well."""
    calls = 5000
    target = processes.start_gated(workload("syscalls", calls))
    recording = host.agent.start_recording("--call-graph", "dwarf,64K", "-e", SYSCALL_EVENT,
                                           "-p", target.pid, to=host.collector)
    recording.freeze()
    target.open_gate().wait()
    recording.signal(signal.SIGCONT)
    recording.wait()
    event = host.event()
    assert event["samples"] + event["lost_events"] == calls
    assert event["samples"] > 0 and event["lost_events"] > 0 and event["cut_stacks"] == 0


def waits_for_events(task):
    """Whether that thread sleeps in poll() or the like, so that it has no work and no lock."""
    return re.search("poll|ep_", (task / "wchan").read_text())


@contextlib.contextmanager
def main_thread_stopped(pid):
    """No signal stops one thread alone."""
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    wait_until(lambda: waits_for_events(Path(f"/proc/{pid}")), "an idle main thread")
    if ptrace(seize, pid, None, None) != 0:
        pytest.skip("needs ptrace")
    assert ptrace(interrupt, pid, None, None) == 0 and os.WIFSTOPPED(os.waitpid(pid, 0)[1])
    yield
    assert ptrace(detach, pid, None, None) == 0


def test_rings_are_drained_while_unwinding_stands_still(host, processes):
    """Each burst fits into the ring beside what is too little to wake the drain thread."""
    script = 'while read gate; do "$@"; echo played; done'
    target = processes.start(["sh", "-c", script, "sh", *workload("scenes", 0.05, "plain")],
                             stdin=subprocess.PIPE)
    os.sched_setaffinity(target.pid, [min(os.sched_getaffinity(0))])
    recording = host.agent.start_recording("--call-graph", "dwarf", "-e", "cpu-clock:u", "-F", 1000,
                                           "-m", "2M", "-p", target.pid, to=host.collector)
    [drain] = [comm.parent for comm in Path(f"/proc/{recording.pid}/task").glob("*/comm")
               if comm.read_text() == "drain\n"]
    with main_thread_stopped(recording.pid):
        for bursts in range(1, 9):
            target.open_gate().wait_for(f"(played\n){{{bursts}}}", "stdout")
            wait_until(lambda: waits_for_events(drain), "the ring to be drained")
    recording.stop()
    assert host.event()["lost_events"] == 0
    assert host.event()["samples"] > 2 * 128  # what its one ring holds
    assert host.cut("^work$") == 0


def test_frame_pointers_that_end_early_are_marked_and_reports_name_the_cure(host, played):
    host.record(*FP, command=workload("scenes", 0.05, "plain", "libc", "vdso", "thread"))
    event = host.event()
    assert event["cut_stacks"] > 0.95 * event["samples"] > 100

    cure = r"\d+% of the stacks end early.*--call-graph auto"
    report = host.report().json()
    assert report["cut_stacks"] == event["cut_stacks"]
    assert re.match(cure, report["warnings"][0])
    assert re.search(f"# Warning: {cure}", host.report(format="text").body.decode())
    assert re.match(cure, host.report(format="csv").headers["Perfleet-Warning"])
    assert "warnings" not in host.report(by="comm").json()
    assert "warnings" not in played.report(focus="^realigned$").json()


# A static glibc calls main() with the address of data in its frame pointer.
@pytest.mark.parametrize("flags, cut_below_main", [([], 0), (["-static"], 1)])
def test_frame_pointers_that_reach_the_start_are_not(host, tmp_path, flags, cut_below_main):
    program = build_scenes(tmp_path / "scenes", "-fno-omit-frame-pointer", *flags)
    host.record(*FP, command=[program, 0.05, "jit", "thread", "deep"])
    assert host.cut("^thread_main$") == 0
    assert host.cut("^scene_jit$") == cut_below_main
    assert host.cut("^descend$") > 0.9  # past the kernel's 127 frames
