"""CPython's frames, with the default settings, against what CPython itself says of them."""

import json
import re
import signal
import struct
import subprocess
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, machine, wait_until
from harness.rounds import Rounds, record_round
from harness.runtimes import (
    ALL_RUNTIMES, DEBIAN, functions, only, program, record_running, versions)

WORKLOADS = ROOT / "tests/workloads/cpython"
VERSIONS = versions([DEBIAN, "python=3.14"], [
    *(f"python=3.{minor}" for minor in range(8, 14)), "python=3.13=*_cp313t",
    "python=3.14=*_cp314t"])
RATE = ("-F", 997)
SCENE_SECONDS = 0.1
SCENES = {"method", "sort_key", "callback", "generator", "coroutine", "with_gil", "without_gil",
          "fork", "recursion", "handler", "unicode", "traced"}

pytestmark = pytest.mark.usefixtures("root")
everything = pytest.mark.skipif(not ALL_RUNTIMES, reason="needs PERFLEET_ALL_RUNTIMES=1")


def python(version):
    return program(version, "python3")


def ask(version, expression):
    return subprocess.check_output(
        [python(version), "-c", f"import sys, sysconfig; print({expression})"],
        text=True).strip()


def flags(package):
    return subprocess.check_output(["pkg-config", "--cflags", "--libs", package], text=True).split()


def line_of(file, text):
    return (WORKLOADS / file).read_text().splitlines().index(text) + 1


def callers_of(name, stack):
    """The Python frames above that function, as scenes.py prints them."""
    frames = only("python", stack)
    if name not in functions(frames):
        return None
    return [[frame.function, frame.file, frame.line, frame.first_line]
            for frame in frames[:functions(frames).index(name)]]


class Scenes:
    def __init__(self, lab, *command, chosen=()):
        rounds = Rounds(lab, [*command, WORKLOADS / "scenes.py", *chosen], *RATE,
                        first=SCENE_SECONDS / 5)
        rounds.run(SCENE_SECONDS)
        self.profile = rounds.finish()
        self.truth = dict(map(json.loads, rounds.output))
        self.spinning = [(callers, stack, samples) for stack, samples in self.profile.stacks.items()
                         if (callers := callers_of("spin", stack))]

    def stacks(self, scene):
        return Counter({stack: samples for callers, stack, samples in self.spinning
                        if callers == self.truth[scene]})

    def check(self, scenes):
        assert set(self.truth) == scenes
        found = {scene: self.stacks(scene).total() for scene in scenes}
        assert min(found.values()) > 0.5 * SCENE_SECONDS * RATE[1], (found, self.profile)
        assert not [callers for callers, _, _ in self.spinning
                    if callers not in self.truth.values()]


@pytest.fixture(scope="module", params=VERSIONS)
def scenes(request, module_lab):
    return Scenes(module_lab, python(request.param))


def test_callers_are_those_that_cpython_lists(scenes):
    scenes.check(SCENES)
    assert len(scenes.truth["recursion"]) > 900
    assert ["𠀀", "/srv/données/модуль.py", 6, 5] in scenes.truth["unicode"]


def test_c_code_stands_between_the_caller_and_its_callback(scenes):
    for stack in scenes.stacks("callback"):
        order = [frame.function if frame.language == "python" else Path(frame.dso).name
                 for frame in stack]
        assert re.search(r" callback .*libffi.* libc\.so\.6 .*libffi.* (\S+\.)?compare ",
                         " ".join(order)), order


def test_native_code_without_the_gil_has_its_python_callers(scenes):
    stacks = scenes.stacks("without_gil")
    in_zlib = sum(samples for stack, samples in stacks.items() if re.search(
        r"<lambda> .*\bdeflate\b", " ".join(functions(stack))))
    assert in_zlib > 0.8 * stacks.total(), scenes.profile


def test_python_frames_take_the_place_of_the_interpreter(scenes):
    stacks = sum(map(scenes.stacks, SCENES), Counter())
    left = sum(samples for stack, samples in stacks.items()
               if any("_PyEval_EvalFrameDefault" in name for name in functions(stack)))
    # One that was just entered has no Python frame yet.
    assert left < 0.02 * stacks.total(), scenes.profile
    # The native frames of the recursion are too large for a copy, should a sample need one.
    assert all(re.search("_start$|clone", stack[0].function) for stack in stacks
               if "recursion" not in functions(stack))


def check_split(profile):
    steady = str(WORKLOADS / "steady.py")
    samples = Counter()
    for stack, count in profile.of_language("python").items():
        if functions(stack)[-1:] in (("hot",), ("cold",)):
            work, leaf = stack[-2:]
            assert len(stack) == 14 and {frame.file for frame in stack} == {steady}
            assert work.line == line_of("steady.py", f"            {leaf.function}()")
            assert leaf.first_line == line_of("steady.py", f"def {leaf.function}():")
            assert leaf.line == 0 or 0 <= leaf.line - leaf.first_line <= 4
            samples[leaf.function] += count
            samples["loop"] += count * (leaf.line - leaf.first_line in (2, 3))
    both = samples["hot"] + samples["cold"]
    assert both > 0.85 * profile.samples and samples["loop"] > 0.9 * both, profile
    assert samples["hot"] / both == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize("version", VERSIONS)
def test_process_that_ran_before_the_agent(lab, version):
    running = lab.processes.start([python(version), WORKLOADS / "steady.py", 60])
    schedule = Path(f"/proc/{running.pid}/schedstat")
    wait_until(lambda: int(schedule.read_text().split()[0]) > 1e8, "0.1 s of CPU time")
    profile = record_running(lab, running.pid, *RATE, "--chunk-seconds", 0.3, samples=900)
    running.kill()
    check_split(profile)


@pytest.mark.parametrize("version", versions([DEBIAN], VERSIONS))
def test_process_with_an_idle_second_interpreter(lab, version):
    running = lab.processes.start([python(version), "-c", textwrap.dedent("""
        import sys
        module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
        second = __import__(module).create()
        def spin():
            print("ready", flush=True)
            while True: pass
        spin()""")])
    running.wait_for("^ready$", "stdout")
    profile = record_running(lab, running.pid, *RATE, "--chunk-seconds", 0.1)
    running.kill()
    assert profile.share(lambda stack: "spin" in functions(stack)) > 0.9, profile


@pytest.mark.parametrize("version", VERSIONS)
def test_samples_between_two_frames_invent_no_caller(lab, version):
    profile = record_round(lab, [python(version), WORKLOADS / "calls.py"], 0.5, "-F", 5000)
    paths = ["<module> direct relay numbers ", "<module> direct leaf ",
             "<module> through_c numbers ",
             "<module> through_c builtin_sum numbers ", "<module> through_c builtin_sum leaf "]
    if version == DEBIAN:  # which is stripped
        paths = [path.replace("builtin_sum ", "") for path in paths]
    seen = Counter()
    for stack, samples in profile.stacks.items():
        if any(frame.file.endswith("calls.py") for frame in stack):
            assert stack[0].function == "_start"
            seen["".join(frame.function.split(".")[0] + " " for frame in stack if frame.language
                         == "python" or re.match(r"builtin_sum($|\.)", frame.function))] += samples
    assert seen.total() > 1000, profile
    strays = [way for way in seen.elements() if not any(path.startswith(way) for path in paths)]
    assert len(strays) <= 1, Counter(strays)


def test_recursion_past_the_limit_keeps_its_innermost_frames(lab):
    profile = record_round(lab, [python(DEBIAN), "-c", textwrap.dedent("""
        import os, sys, time
        def down(depth): return down(depth - 1) if depth else spin()
        def spin():
            end = time.process_time() + float(seconds)
            while time.process_time() < end: pass
        sys.setrecursionlimit(6000)
        while os.write(1, b"ready\\n") and (seconds := os.read(0, 99)):
            down(5000)""")], 0.05, *RATE)
    deep = [stack for stack in profile.stacks if "spin" in functions(stack)]
    assert deep and profile.cut_share > 0.5
    for stack in deep:
        assert stack[0].function == "_start"
        *callers, leaf = functions(only("python", stack))
        assert leaf == "spin" and set(callers) == {"down"} and 3990 < len(callers) < 4000


@pytest.mark.parametrize("version", VERSIONS)
def test_code_that_is_freed_never_gets_the_name_of_its_successor(lab, version):
    rounds = Rounds(lab, [python(version), WORKLOADS / "churn.py"], *RATE, first="line")
    for part in "name", "file", "line":
        rounds.run(part, agent_runs=False)
    rounds.run("name file line")
    profile, named = rounds.finish(), Counter()
    for stack, samples in profile.of_language("python").items():
        if stack[-1:] and stack[-1].function.startswith("leaf_") and stack[-2].file:
            number, made = stack[-1].function[-1], stack[-2]
            parts = {"name": made.function[-1], "file": made.file[-2], "line": str(made.line - 2)}
            (part,) = (part for part, value in parts.items() if value != "9")
            assert parts[part] == number, stack
            named[part] += samples
    assert len(named) == 3, profile


@pytest.mark.parametrize("version", VERSIONS)
def test_body_of_a_module_keeps_its_file_after_the_import(lab, version):
    folder = lab.new_directory("modules")
    rounds = Rounds(lab, [python(version), "-B", WORKLOADS / "imports.py", folder], *RATE, first=50)
    rounds.run(300)
    rounds.run(300, agent_runs=False)
    profile = rounds.finish()
    stacks = [stack for stack in profile.of_language("python").elements()
              if stack and stack[-1].function.startswith("leaf_")]
    assert len(stacks) > 20, profile
    for *_, body, leaf in stacks:
        assert body.function == "<module>" and body.line in (0, 2)
        assert leaf.function == f"leaf_{int(Path(body.file).stem[1:]) % 7}"


def test_unknown_version_keeps_its_native_frames(lab):
    known = int(ask(DEBIAN, "sys.hexversion"))
    future = lab.directory / "python3"
    future.write_bytes(python(DEBIAN).read_bytes().replace(
        struct.pack("<Q", known), struct.pack("<Q", 0x036300f0)))
    future.chmod(0o755)
    profile = record_round(lab, [future, WORKLOADS / "calls.py"], 0.2, *RATE)
    assert set(profile.of_language("python")) == {()}
    assert profile.share(lambda stack: "_PyEval_EvalFrameDefault" in functions(stack)) > 0.8
    stats = json.dumps(profile.collector.get("stats").json())
    assert '"version": "3.99.0"' in stats, stats


def test_libpython_in_another_program(lab):
    embedder = lab.directory / "embedder"
    lab.processes.run(["gcc", "-o", embedder, WORKLOADS / "embedder.c", *flags("python3-embed")])
    Scenes(lab, embedder, chosen=["threads", "fork"]).check({"with_gil", "without_gil", "fork"})


def test_container_with_its_own_python(lab):
    inside = lab.new_directory("container")
    script = 'mount -t tmpfs none "$0" && cp /usr/bin/python3 "$0" && exec "$0/python3" "$@"'
    Scenes(lab, "unshare", "--mount", "--pid", "--fork", "sh", "-c", script, inside,
           chosen=["threads", "fork"]).check({"with_gil", "without_gil", "fork"})


def innermost(profile):
    return Counter(functions(stack)[-1] for stack in profile.of_language("python").elements()
                   if stack)


def test_tracepoint_and_off_cpu_time(lab):
    event = "syscalls:sys_enter_getppid"
    machine.require_tracepoint(event)
    rounds = Rounds(lab, [python(DEBIAN), WORKLOADS / "waits.py"], "-e", event, "--trace-offcpu",
                    first=2)
    rounds.run(20)
    assert innermost(rounds.finish(event=event)) == {"ask": 20}
    assert innermost(rounds.finish(event="offcpu-time"))["nap"] >= 20


@pytest.mark.parametrize("version", VERSIONS)
def test_layouts_and_line_tables_agree_with_cpython(lab, version):
    library, folder = lab.directory / "headers.so", ROOT / "agent/runtimes/cpython"
    include = ask(version, "sysconfig.get_path('include')")
    lab.processes.run(["gcc", "-shared", "-fPIC", "-o", library, "-I", ROOT, "-I", include,
                       WORKLOADS / "headers.c", folder / "layout.c", folder / "line_table.c",
                       *flags("glib-2.0")])
    checked = lab.processes.run([python(version), WORKLOADS / "check_tables.py", library])
    assert int(checked.stdout) > 200


def shares(stacks):
    """Of stacks of (function, file, line): by the callers' lines, and by the innermost function."""
    found = Counter()
    for stack, samples in stacks.items():
        for place in {*stack[:-1], stack[-1][:2]}:
            found[place] += samples / stacks.total()
    return found


# On 3.13, py-spy 0.4.2 gives a call of several lines another line than a traceback does.
@everything
@pytest.mark.parametrize("version", [DEBIAN, "python=3.9", "python=3.12"])
def test_pygments_beside_py_spy(lab, version):
    py_spy, raw = machine.require_conda("py-spy") / "bin/py-spy", lab.directory / "py-spy.txt"
    source = lab.directory / "long.py"
    source.write_text(Path(subprocess.__file__).read_text() * 100)
    (lab.directory / "pygments").symlink_to("/usr/lib/python3/dist-packages/pygments")
    running = lab.processes.start(
        [python(version), "-B", "-m", "pygments", "-o", "long.html", source], cwd=lab.directory)
    page = lab.directory / "long.html"
    wait_until(lambda: page.exists() and page.stat().st_size > 100_000, "the first output")
    spy = lab.processes.start([py_spy, "record", "--pid", running.pid, "--rate", 200, "--format",
                               "raw", "--full-filenames", "--output", raw])
    profile = record_running(lab, running.pid, *RATE, "--chunk-seconds", 0.5, samples=4000)
    spy.stop(signal.SIGINT)
    running.kill()

    ours, theirs = Counter(), Counter()
    for stack, samples in profile.of_language("python").items():
        ours[tuple((frame.function.split(".")[-1], frame.file, frame.line)
                   for frame in stack)] += samples
    for line in raw.read_text().splitlines():
        frames = re.findall(r"([^; ]+) \((.*?)(?::(\d+))?\)", line)
        stack = tuple((name, file, int(at or 0)) for name, file, at in frames)
        theirs[stack] += int(line.split()[-1])
    del ours[()], theirs[()]
    ours, theirs = shares(ours), shares(theirs)
    assert sum(share > 0.1 for share in theirs.values()) > 10
    difference, place = max((abs(ours[at] - theirs[at]), at) for at in {*ours, *theirs})
    print(f"largest difference: {difference:.3f} at {place}")
    assert difference < 0.12, (place, ours[place], theirs[place])
