"""Ruby's frames under the default settings, against Ruby's own backtraces and against rbspy."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from harness.machine import require_conda, require_root, require_tracepoint
from harness.processes import wait_until
from harness.programs import ROOT
from harness.runtimes import (ALL_RUNTIMES, DEBIAN, functions, only, program, read_profile, record,
                              record_running, versions)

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
    process = lab.processes.start(ruby(version, "steady.rb", 60))
    process.wait_for("ready", "stdout")
    profile = record_running(lab, process.pid, *FAST, samples=500)
    process.kill()
    check_split(profile)
    assert profile.cut_share < 0.02


@pytest.mark.parametrize("version", versions([NEWEST], ["ruby=3.3"]))
def test_a_stripped_build_with_yjit(lab, version):
    env = stripped_library(lab, version)
    env["RUBYOPT"] += " " + YJIT["RUBYOPT"]
    profile = record(lab, ruby(version, "steady.rb", 1), *FAST, env=env)
    assert not profile.count(inside("rb_vm_exec")), "the library is not the stripped one"
    check_split(profile, hot_lines=(3,))


@pytest.mark.parametrize("version, mode", [(NEWEST, "yjit"), *[(DEBIAN, "plain")] * ALL_RUNTIMES])
def test_a_worker_that_was_forked_before_the_agent_started(lab, version, mode):
    process = lab.processes.start(ruby(version, "worker.rb", 60), env=MODES[mode])
    worker = int(process.wait_for(r"\d+", "stdout")[0])
    profile = record_running(lab, worker, *FAST, samples=200)
    process.kill()
    expected = ("<main>", "Kernel#fork", "block in <main>", "Object#serve")
    assert profile.share(lambda stack: functions(only("ruby", stack))[:4] == expected
                         and stack[0].function == "_start") > 0.97, profile
    assert not profile.count(inside("[ruby]"))


def test_a_process_in_other_namespaces(lab):
    hidden = lab.new_directory("mount")
    script = ('mount -t tmpfs none "$1" && cp "$2" /usr/lib/*/libruby-3.?.so.3.? "$1" && '
              'LD_LIBRARY_PATH="$1" ruby "$1/steady.rb" 1')
    profile = record(lab, ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c",
                           script, "sh", hidden, WORKLOADS / "steady.rb"], *FAST,
                     env={"PATH": "/usr/bin"})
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
    process = lab.processes.start(ruby(version, "scenes.rb", 0.06, gate), env=MODES[mode])
    process.wait_for("ready", "stdout")
    collector = lab.collector()
    agent = lab.agent("alpha").start_recording("-p", process.pid, *FAST, to=collector)
    wait_until(collector.samples, "a sample")
    gate.touch()
    process.wait_for(r"\ndone\n", "stdout")
    agent.stop()
    process.kill()
    return read_profile(collector), map(json.loads, process.stdout.splitlines()[1:-1])


@pytest.mark.parametrize("version, mode", scene_cases())
def test_stacks_are_ruby_s_own_backtraces(lab, version, mode):
    profile, backtraces = record_scenes(lab, version, mode)
    qualified = version.startswith(NEWEST)
    scenes = {comparable(frames, qualified): name for name, frames in backtraces}
    assert len(scenes) == 24

    seen, wrong = Counter(), Counter()
    for stack, samples in profile.stacks.items():
        frames = only("ruby", stack)
        if functions(frames)[-2:] != ("Object#spin", "Object#count_down"):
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
    assert not wrong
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
    profile = record(lab, ruby(version, "churn.rb", 1.5), *FAST)
    numbers, last = set(), Counter()
    for stack, samples in profile.stacks.items():
        texts = " ".join(f"{frame.function} {frame.file}" for frame in only("ruby", stack))
        found = set(re.findall(r"(?:Class|method|file)(\d{4})", texts))
        assert len(found) <= 1, stack
        numbers |= found
        if found and inside("Object#count_down")(stack):
            last[found.pop()] += samples
    # A name that outlived its code would take the samples of the later methods.
    assert len(numbers) >= 15
    assert max(last.values()) < 0.2 * profile.count(inside("Object#count_down"))


@pytest.mark.parametrize("version", SLOW_VERSIONS)
def test_waiting_threads_have_their_stacks(lab, version):
    require_tracepoint("sched:sched_switch")
    process = lab.processes.start(ruby(version, "waits.rb"))
    process.wait_for("ready", "stdout")
    collector = lab.collector()
    events = "--trace-offcpu", "-e", "cpu-clock", "-e", "sched:sched_switch"
    agent = lab.agent("alpha").start_recording("-p", process.pid, *events, to=collector)
    wait_until(lambda: collector.samples() >= 400, "400 samples")
    agent.stop()
    for event in "offcpu-time", "sched:sched_switch":
        profile = read_profile(collector, event=event)
        for thread in "Object#main_waits", "Object#other_waits":
            assert profile.count(lambda stack: functions(only("ruby", stack))[-5:] == (
                thread, "Integer#times", f"block in {thread}", "Object#nap", "Kernel#sleep")
            ) >= 20, profile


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
    collector = lab.collector()
    agent = lab.agent("alpha").record(*FAST, to=collector, env=env,
                                      command=ruby(DEBIAN, "steady.rb", 1.5))
    assert re.search(f"Ruby {claimed} in .* only its native frames: .*{problem}", agent.stderr)
    profile = read_profile(collector)
    assert not profile.count(lambda stack: only("ruby", stack))
    assert profile.share(inside("rb_vm_exec")) > 0.8


def leaf_key(label, file):
    """rbspy shows no classes, and no file for code that was not loaded from one."""
    name = re.sub(r"^.* in |[\w:]+[#.]", "", label)
    return name, Path(file).name if file.endswith(".rb") and file.startswith("/") else None


def read_rbspy(path):
    """The samples in which each method or block, by its file, is the innermost Ruby code."""
    leaves = Counter()
    for row in path.read_text().splitlines():
        stack, samples = row.rsplit(" ", 1)
        frames = [frame for frame in stack.split(";") if "[c function]" not in frame]
        if frames:
            label, file = re.fullmatch(r"(.*?) - (.*?)(?::\d+)?", frames[-1]).groups()
            leaves[leaf_key(label, file)] += int(samples)
    return leaves


@pytest.mark.skipif(not ALL_RUNTIMES, reason="needs PERFLEET_ALL_RUNTIMES=1")
@pytest.mark.parametrize("version, mode", [(DEBIAN, "plain"), ("ruby=3.3", "plain"),
                                           ("ruby=3.3", "yjit")])
def test_rdoc_beside_rbspy(lab, version, mode):
    rbspy = require_conda("rbspy") / "bin/rbspy"
    work = lab.new_directory("rdoc")
    library = lab.processes.run([program(version, "ruby"), "-e", "print $:.find { |dir| "
                                 "File.exist?(dir + '/optparse.rb') }"]).stdout
    shutil.copytree(f"{library}/rubygems/commands", work / "source")
    profile = record(lab, [rbspy, "record", "--silent", "--rate", 250, "--format",
                           "collapsed", "--file", work / "rbspy", "--raw-file", work / "raw", "--",
                           program(version, "ruby"), program(version, "rdoc"), "--quiet", "--op",
                           work / "html", work / "source"], *FAST, cwd=work,
                     env={"HOME": work, "RUBYOPT": "--yjit" if mode == "yjit" else ""})
    profile = read_profile(profile.collector, match='comm=~"ruby.*|rdoc"')
    ours = Counter()
    for stack, samples in profile.of_language("ruby").items():
        for frame in [frame for frame in stack if frame.file][-1:]:
            ours[leaf_key(frame.function, frame.file)] += samples
    theirs = read_rbspy(work / "rbspy")
    common = sum(min(ours[key] / ours.total(), theirs[key] / theirs.total()) for key in ours)
    unnamed = profile.share(inside("[ruby]"))
    print(f"{profile.samples} samples, {common:.1%} in common, {profile.cut_share:.2%} cut, "
          f"{unnamed:.2%} with an unnamed frame, {ours.total() / profile.samples:.1%} in Ruby")
    assert common > 0.5, (ours.most_common(10), theirs.most_common(10))
    assert ours.total() > 0.85 * profile.samples
    assert profile.cut_share < 0.05 and unnamed < 0.03
