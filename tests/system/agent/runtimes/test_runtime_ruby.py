"""Ruby's frames under the default settings, against Ruby's own backtraces and against rbspy."""

import itertools
import json
import operator
import re
from collections import Counter
from pathlib import Path

import pytest

from harness.live_recording import LiveRecording
from harness.machine import require_conda, require_root, require_tracepoint
from harness.programs import ROOT
from harness.runtimes import ALL_RUNTIMES, DEBIAN, functions, only, program, versions

WORKLOADS = ROOT / "tests/workloads/ruby"
NEWEST = "ruby=3.4"
OTHERS = ["ruby=3.1.0", "ruby=3.1", "ruby=3.2", "ruby=3.3.3", "ruby=3.3", "ruby=3.4.1"]
VERSIONS = versions([DEBIAN, NEWEST], OTHERS)
SLOW_VERSIONS = versions([DEBIAN], [NEWEST, "ruby=3.2", "ruby=3.3"])
FAST = ("-F", 999)
YJIT = {"RUBYOPT": "--yjit --yjit-call-threshold=1"}
MODES = {
    "plain": {},
    "yjit": YJIT,
    "frame-pointers": {"RUBYOPT": YJIT["RUBYOPT"] + " --yjit-perf=fp"},
    "m:n": {"RUBY_MN_THREADS": 1},
}

# The caller of spin in some scenes. Only the backtraces of 3.4 would tell the classes.
CALLERS = {
    "singleton": "Shop::Cart.open",
    "module": "Shop::Priced#price",
    "operator": "Shop::Cart#+",
    "non-ascii": "Shop::Cart#größe_合計",
    "alias": "Shop::Cart#original",
    "define_method": "block in <class:Cart>",
    "regexp": "Shop::Cart#matched",
    "callbacks": "block (2 levels) in Shop::Cart#sorted",
    "rescue": "rescue in Shop::Cart#rescued",
    "escaped": "block in Shop::Cart#later",
    "anonymous": "nameless",
}


@pytest.fixture(autouse=True)
def needs_bpf():
    require_root("BPF")


def ruby(version, script, *args):
    return [program(version, "ruby"), WORKLOADS / script, *args]


def inside(name):
    return lambda stack: name in functions(stack)


def start(lab, command, **options):
    process = lab.processes.start(command, **options)
    process.wait_for("ready", "stdout")
    return process


def record_steady(lab, pid):
    """With so many samples, the split has a standard deviation of 0.019."""
    return LiveRecording(lab, "-p", pid, *FAST).stop_when(lambda profile: profile.samples >= 600)


def stripped_library(lab, version):
    """The environment in which Ruby loads a copy of its library that has no symbol table."""
    directory = lab.new_directory("lib")
    prefix = program(version, "ruby").parents[1]
    copy = directory / "libruby.so"
    lab.processes.run(["strip", "-o", copy, prefix / "lib/libruby.so"])
    assert b"ruby_current_ec\0" not in copy.read_bytes()
    return {"LD_PRELOAD": copy, "LD_LIBRARY_PATH": prefix / "lib", "RUBYOPT": "--disable-gems"}


def check_split(profile, path=WORKLOADS / "steady.rb", hot_lines=(5,)):
    hot, cold = profile.count(inside("Object#hot")), profile.count(inside("Object#cold"))
    assert hot + cold > 0.5 * profile.samples, profile
    assert 0.6 < hot / (hot + cold) < 0.8, profile
    expected = [("<main>", 27), *[("Object#descend", 22)] * 12, ("Object#work", 16)]

    def is_exact(stack):
        frames = only("ruby", stack)
        return (inside("Object#hot")(stack) and stack[0].function != "[unknown]"
                and [(frame.function, frame.line) for frame in frames[:-1]] == expected
                and frames[-1].line in hot_lines and frames[-1].first_line == 3
                and {frame.file for frame in frames} == {str(path)}
                and "ruby_run_node" in functions(stack[:stack.index(frames[0])]))
    assert profile.count(is_exact) >= 0.98 * hot, profile
    assert profile.count(lambda stack: stack[-1].function == "Object#hot") > 0.7 * hot, profile


@pytest.mark.parametrize("version", VERSIONS)
def test_a_running_process_shows_its_methods_and_lines(lab, version):
    profile = record_steady(lab, start(lab, ruby(version, "steady.rb", 300)).pid)
    check_split(profile)
    assert profile.cut_share < 0.02


@pytest.mark.parametrize("version", SLOW_VERSIONS)
def test_a_process_that_starts_under_the_agent(lab, version):
    recording = LiveRecording(lab, *FAST, command=ruby(version, "steady.rb", 300))
    profile = recording.stop_when(lambda so_far: so_far.count(inside("Object#hot")) >= 100)
    assert {functions(only("ruby", stack)) for stack in profile.stacks
            if inside("Object#hot")(stack)} == {
        ("<main>", *["Object#descend"] * 12, "Object#work", "Object#hot")}


@pytest.mark.parametrize("version", versions([NEWEST], ["ruby=3.3"]))
def test_a_stripped_build_with_yjit(lab, version):
    env = stripped_library(lab, version)
    env["RUBYOPT"] += " " + YJIT["RUBYOPT"]
    profile = record_steady(lab, start(lab, ruby(version, "steady.rb", 300), env=env).pid)
    assert not profile.count(inside("rb_vm_exec")), "the library is not the stripped one"
    check_split(profile, hot_lines=(3,))


@pytest.mark.parametrize("version, mode", [(NEWEST, "yjit"), *[(DEBIAN, "plain")] * ALL_RUNTIMES])
def test_a_worker_that_was_forked_before_the_agent_started(lab, version, mode):
    process = lab.processes.start(ruby(version, "worker.rb", 300), env=MODES[mode])
    worker = int(process.wait_for(r"\d+", "stdout")[0])
    recording = LiveRecording(lab, "-p", worker, *FAST)
    profile = recording.stop_when(lambda so_far: so_far.samples >= 200)
    expected = ("<main>", "Kernel#fork", "block in <main>", "Object#serve")
    assert profile.share(lambda stack: functions(only("ruby", stack))[:4] == expected
                         and stack[0].function == "_start") > 0.97, profile
    assert not profile.count(inside("[ruby]"))


def test_a_process_in_other_namespaces(lab):
    hidden = lab.new_directory("mount")
    script = ('mount -t tmpfs none "$1" && cp "$2" /usr/lib/*/libruby-3.?.so.3.? "$1" && '
              'LD_LIBRARY_PATH="$1" exec ruby "$1/steady.rb" 300')
    container = start(lab, ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh",
                            "-c", script, "sh", hidden, WORKLOADS / "steady.rb"],
                      env={"PATH": "/usr/bin"})
    pid = int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
    profile = record_steady(lab, pid)
    check_split(profile, hidden / "steady.rb")


def comparable(frames, qualified):
    """Brings (label, file, line) into the form that every version's backtraces can show. They put
    a method that is written in C on its caller's line, and 3.4 merges a rescue with its method."""
    result = []
    for label, file, line in frames:
        if label.startswith("rescue in "):
            label = result.pop()[0]
        if not file or file.startswith("<internal:"):
            file, line = result[-1][1:] if result else (None, 0)
        result.append((label if qualified else re.sub(r"[\w:]+[#.]", "", label), file, line))
    return tuple(result)


def scene_cases():
    cases = [(version, "plain") for version in VERSIONS if ALL_RUNTIMES or version == DEBIAN]
    cases.append((NEWEST, "yjit"))
    if ALL_RUNTIMES:
        cases += [(DEBIAN, "yjit"), ("ruby=3.1", "yjit"), ("ruby=3.3", "yjit"), (NEWEST, "m:n"),
                  ("ruby=3.3", "m:n"), (NEWEST, "frame-pointers")]
    return cases


def check_callbacks(stack):
    """Native frames stand between each method written in C and the block that it calls."""
    ours = [i for i, frame in enumerate(stack) if frame.language == "ruby"]
    assert functions(only("ruby", stack))[-8:-2] == (
        "Shop::Cart#sorted", "Array#each", "block in Shop::Cart#sorted", "Enumerable#sort_by",
        "Range#each", "block (2 levels) in Shop::Cart#sorted")
    for method in -7, -4:
        between = " ".join(functions(stack[ours[method]:ours[method + 1]]))
        assert "rb_yield" in between or stack[ours[method]].file == "<internal:array>", stack
    assert "ruby_run_node" in functions(stack[:ours[0]])


def record_scenes(lab, version, mode):
    """The processes outlive the agent, which on a busy machine reads their names late."""
    gate = lab.new_directory("gate") / "open"
    process = start(lab, ruby(version, "scenes.rb", 0.06, gate), env=MODES[mode])
    recording = LiveRecording(lab, "-p", process.pid, *FAST)
    recording.wait(lambda profile: profile.count(inside("Object#count_down")))
    gate.touch()
    process.wait_for(r"\ndone\n", "stdout")
    return recording.stop(), map(json.loads, process.stdout.splitlines()[1:-1])


@pytest.mark.parametrize("version, mode", scene_cases())
def test_stacks_are_ruby_s_own_backtraces(lab, version, mode):
    profile, backtraces = record_scenes(lab, version, mode)
    qualified = version.startswith(NEWEST)
    scenes = {comparable(frames, qualified): name for name, frames in backtraces}
    assert len(scenes) == 24

    seen, wrong, unnamed = Counter(), Counter(), 0
    for stack, samples in profile.stacks.items():
        frames = only("ruby", stack)
        if functions(frames)[-2:] != ("Object#spin", "Object#count_down"):
            continue
        if "[ruby]" in functions(frames):  # its objects changed while the agent read them
            unnamed += samples
            continue
        callers = comparable([frame[:3] for frame in frames[:-2]], qualified)
        if callers not in scenes:
            wrong[callers[-8:]] += samples
            continue
        scene = scenes[callers]
        seen[scene] += samples
        assert frames[-3].function == CALLERS.get(scene, frames[-3].function)
        assert stack[0].function in ("_start", "clone3", "fiber_entry", "co_start") \
            or (version == DEBIAN and scene in ("fiber", "enumerator")), stack
        if scene == "callbacks":
            check_callbacks(stack)
    assert not wrong and unnamed <= seen.total() / 500
    assert {scene for scene in scenes.values() if seen[scene] < 20} == set(), seen
    assert profile.cut_share < 0.02

    # zlib runs without the GVL, beside a thread that holds it.
    deflating = profile.count(inside("deflate"))
    assert deflating >= 20
    assert profile.count(lambda stack: inside("deflate")(stack) and functions(only("ruby", stack))
                         == ("block in <main>", "Object#compress", "Zlib::Deflate.deflate")
                         ) >= 0.95 * deflating


@pytest.mark.parametrize("version", versions([NEWEST], [DEBIAN, "ruby=3.2", "ruby=3.3"]))
def test_collected_and_compacted_code_never_gets_another_s_name(lab, version):
    def numbers_in(stack):
        texts = " ".join(f"{frame.function} {frame.file}" for frame in only("ruby", stack))
        return set(re.findall(r"(?:Class|method|file)(\d+)", texts))

    def samples_by_number(profile):
        return Counter(number for stack in profile.stacks.elements()
                       if inside("Object#count_down")(stack) for number in numbers_in(stack))

    recording = LiveRecording(lab, "-p", start(lab, ruby(version, "churn.rb")).pid, *FAST)
    profile = recording.stop_when(lambda so_far: len(samples_by_number(so_far)) >= 40)
    for stack in profile.stacks:
        assert len(numbers_in(stack)) <= 1, stack
        assert not re.search(r"(?<!#)method\d", " ".join(functions(stack))), stack
    # A name that outlived its code would take the samples of the later methods.
    most = max(samples_by_number(profile).values())
    assert most < 0.2 * profile.count(inside("Object#count_down"))


@pytest.mark.parametrize("version", SLOW_VERSIONS)
def test_waiting_threads_have_their_stacks(lab, version):
    require_tracepoint("sched:sched_switch")

    def naps(profile, thread):
        return profile.count(lambda stack: functions(only("ruby", stack))[-5:] == (
            thread, "Kernel#loop", f"block in {thread}", "Object#nap", "Kernel#sleep"))

    recording = LiveRecording(lab, "-p", start(lab, ruby(version, "waits.rb")).pid,
                              "--trace-offcpu", "-e", "cpu-clock", "-e", "sched:sched_switch")
    for event in "offcpu-time", "sched:sched_switch":
        profile = recording.wait(lambda so_far: so_far.samples >= 200, event=event)
        for thread in "Object#main_waits", "Object#other_waits":
            assert naps(profile, thread) > 0.1 * profile.samples, profile
    recording.stop()


def changed_library(lab, old, new):
    """The environment in which Debian's Ruby loads a copy of its library with another version."""
    library, = Path("/usr/lib").glob("*/libruby-3.?.so.3.?")
    copy = lab.new_directory("lib") / library.name
    content, count = re.subn(old, new, library.read_bytes())
    assert count
    # With the same build-id it would be the same file.
    note = content.index(b"\3\0\0\0GNU\0") + 8
    copy.write_bytes(content[:note] + new.ljust(20) + content[note + 20:])
    return {"LD_LIBRARY_PATH": copy.parent, "RUBYOPT": "--disable-gems"}


@pytest.mark.parametrize("claimed, problem", [("3.9.2", "does not know this version"),
                                              ("3.3.2", "not laid out as the agent expects")])
def test_other_layouts_keep_their_native_frames(lab, claimed, problem):
    env = changed_library(lab, rb"\x003\.1\.\d\x00", f"\0{claimed}\0".encode())
    recording = LiveRecording(lab, "-p", start(lab, ruby(DEBIAN, "steady.rb", 300), env=env).pid,
                              *FAST)
    recording.agent.wait_for(f"Ruby {claimed} in .* only its native frames: .*{problem}")
    profile = recording.stop_when(lambda so_far: so_far.samples >= 200)
    assert not profile.count(lambda stack: only("ruby", stack))
    assert profile.share(inside("rb_vm_exec")) > 0.8


def in_files(frames):
    """Of (label, file), what rbspy can show too: code that was loaded from a file, without classes.
    Its lines are mostly the last of their method."""
    return tuple((re.sub(r"(#<Class:\w+>|[\w:]+)[#.]", "", label), file) for label, file in frames
                 if re.fullmatch(r"/.*\.rb", file))


def read_rbspy(path):
    stacks = Counter()
    for row in path.read_text().splitlines():
        stack, samples = row.rsplit(" ", 1)
        stacks[in_files(re.findall(r"([^;]*?) - ([^;]*?)(?::\d+)?(?:;|$)", stack))] += int(samples)
    return stacks


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(frame in rest for frame in part)


def count_pairs(theirs, ours, agree):
    """Gives each of their samples the shortest of ours that agrees with it and is still free."""
    free = sorted(ours.elements(), key=len)
    for stack in sorted(theirs.elements(), key=len, reverse=True):
        for match in itertools.islice((own for own in free if agree(stack, own)), 1):
            free.remove(match)
    return ours.total() - len(free)


@pytest.mark.skipif(not ALL_RUNTIMES, reason="needs PERFLEET_ALL_RUNTIMES=1")
@pytest.mark.parametrize("version, mode, agree", [
    (DEBIAN, "plain", operator.eq), ("ruby=3.2", "plain", operator.eq),
    # In 3.3 rbspy leaves some methods out, such as RDoc::Parser.for. In 3.4 it may give up.
    ("ruby=3.3", "yjit", is_subsequence)])
def test_rdoc_beside_rbspy(lab, version, mode, agree):
    """rbspy stops the process for each sample, so the switch at that stop has the same stack."""
    require_tracepoint("sched:sched_switch")
    rbspy = require_conda("rbspy") / "bin/rbspy"
    work = lab.new_directory("rdoc")
    process = start(lab, ruby(version, "document.rb", work), cwd=work,
                    env={"HOME": work, "RUBYOPT": "--yjit" if mode == "yjit" else ""})
    recording = LiveRecording(lab, "-p", process.pid, "-e", "sched:sched_switch")
    theirs = Counter()
    while theirs.total() < 300:
        lab.processes.run([rbspy, "record", "--silent", "--duration", 2, "--format", "collapsed",
                           "--file", work / "rbspy", "--raw-file", work / "raw",
                           "--pid", process.pid])
        theirs += read_rbspy(work / "rbspy")
    profile = recording.stop()
    ours = Counter(in_files(frame[:2] for frame in only("ruby", stack))
                   for stack in profile.stacks.elements()
                   if any(frame.function.startswith("ptrace_stop") for frame in stack))
    assert len(theirs) > 50
    assert count_pairs(theirs, ours, agree) >= 0.96 * theirs.total(), (theirs - ours, ours - theirs)
    assert profile.cut_share < 0.02
