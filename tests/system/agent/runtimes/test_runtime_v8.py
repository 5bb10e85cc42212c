"""Node programs, started the ordinary way and recorded with the default call graph."""

import json
import os
import platform
import re
import signal
import time
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import ROOT, machine
from harness.processes import wait_until
from harness.recorded_host import ROOMY
from harness.runtimes import (ALL_RUNTIMES, DEBIAN, functions, keep_up, only, program,
                              read_profile, record, versions)

pytestmark = [pytest.mark.usefixtures("root"),
              pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")]

SOURCES = ROOT / "tests/workloads/v8"
NEWEST = "nodejs=24"
VERSIONS = versions([DEBIAN, NEWEST], [f"nodejs={major}" for major in (18, 20, 22)])
ONE_OR_ALL = VERSIONS if ALL_RUNTIMES else [DEBIAN]
NEWEST_OR_ALL = VERSIONS if ALL_RUNTIMES else [NEWEST]
TIERS = {"interpreter": ["--jitless"], "baseline": ["--no-opt"],
         "maglev": ["--no-turbofan"], "turbofan": []}
TSC = Path("/usr/share/nodejs/typescript/lib/tsc.js")
RATE = ("-F", 2000)
ENDLESS = 600  # seconds, for a workload that runs until its test has enough samples
slow = pytest.mark.skipif(not ALL_RUNTIMES, reason="needs PERFLEET_ALL_RUNTIMES=1")


def node(version):
    return program(version, "node")


def scene(version, name, *flags):
    return [node(version), "--expose-gc", *flags, SOURCES / "scenes.js", name, ENDLESS]


class Recording:
    """Of a process that outlives it, so that even a late agent can read its names. The process
    stands still while its samples are not needed."""

    def __init__(self, lab, process, *flags, pid=None):
        self.process, self.since = process, {}
        os.killpg(process.pid, signal.SIGSTOP)
        self.collector = lab.collector()
        self.agent = lab.agent("alpha").start_recording(
            "-p", pid or process.pid, "--chunk-seconds", 0.2, *ROOMY, *flags, to=self.collector,
            preexec_fn=keep_up)

    def run_until(self, condition, what):
        os.killpg(self.process.pid, signal.SIGCONT)
        wait_until(condition, what)
        os.killpg(self.process.pid, signal.SIGSTOP)

    def has(self, samples, *names, **query):
        """Whether each function is in so many stacks that are not cut."""
        reports = (self.collector.report(focus=f"^{name}( |$)", limit=1, **self.since, **query)
                   for name in names)
        return all(report["samples"] - report["cut_stacks"] >= samples for report in reports)

    def warm_up(self, *names):
        """Leaves out the samples until the agent has found these functions."""
        def found_after_a_turn():
            end = time.monotonic() + 0.5
            self.run_until(lambda: time.monotonic() > end, "the end of a turn")
            now = self.collector.get("span").json()["now"]
            wait_until(lambda: (self.collector.get("span").json()["to"] or "") > now, "chunks")
            return self.has(1, *names) and now

        self.since = {"from_": wait_until(found_after_a_turn, f"a sample in each of {names}")}

    def stop(self):
        self.agent.stop()
        self.process.kill()
        return read_profile(self.collector, **self.since)

    def measure(self, samples, *names):
        self.warm_up(*names)
        self.run_until(lambda: self.collector.samples(**self.since) >= samples * len(names)
                       and self.has(samples, *names), f"{samples} samples in each of {names}")
        return self.stop()


def start(lab, command, *flags):
    return Recording(lab, lab.processes.start(command), *flags)


def marks(source):
    """The line of each comment at a line's end."""
    lines = (SOURCES / source).read_text().splitlines()
    return {found[1]: number for number, text in enumerate(lines, 1)
            if (found := re.search(r"\S // (\S+)$", text))}


def written_in(source, stack):
    return tuple(frame for frame in stack if frame.file == str(SOURCES / source))


def matching(profile, pattern):
    """The samples whose functions, with spaces between them, match."""
    return profile.count(lambda stack: re.search(pattern, " ".join(functions(stack))))


def assert_whole(profile, share=0.99):
    """A whole stack starts in the C library, or in a program's entry, which calls that. Samples
    from before the agent found V8 do not count: they have callers, but no JavaScript."""
    def is_judged(stack):
        return only("javascript", stack) or len(only("native", stack)) == 1

    def is_whole(stack):
        return is_judged(stack) and any(re.search(r"libc\.so|ld-linux", frame.dso)
                                        for frame in stack[:2])

    assert profile.count(is_whole) >= share * profile.count(is_judged) > 0, profile


def assert_split(profile):
    lines = marks("steady.js")
    leaves = Counter()
    for stack, samples in profile.stacks.items():
        own = written_in("steady.js", stack)
        if own and own[-1].function in ("hot", "cold"):
            leaves[own[-1].function] += samples
            assert functions(own) == ("(anonymous)", "main", *["descend"] * 6, "split",
                                      own[-1].function)
            assert [frame.line for frame in own[1:-1]] == [
                lines["main"], *[lines["descend"]] * 6, lines[f"split>{own[-1].function}"]]
            first = lines[own[-1].function] - 1
            assert own[-1].first_line == first and own[-1].line - first in (-first, 0, 1, 2)
    assert leaves.total() >= 1000, profile
    assert leaves["hot"] / leaves.total() == pytest.approx(0.7, abs=0.08)
    in_split = profile.count(lambda stack: "split" in functions(written_in("steady.js", stack)))
    assert leaves.total() >= 0.95 * in_split, profile
    assert profile.count(lambda stack: any(
        frame.function == "hot" and frame.line == lines["hot"] for frame in stack
    )) >= 0.95 * leaves["hot"]
    assert_whole(profile)


@pytest.mark.parametrize("version", NEWEST_OR_ALL)
def test_inlined_functions_get_their_shares_and_lines(lab, version):
    recording = start(lab, [node(version), SOURCES / "steady.js", ENDLESS], *RATE)
    assert_split(recording.measure(1200, "split"))


@pytest.mark.parametrize("version", ONE_OR_ALL)
def test_process_that_ran_before_in_a_container_whose_file_is_gone(lab, version):
    """V8 cannot map its builtins again then, so it copies them."""
    machine.require_root("namespaces")
    real, inside = node(version).resolve(), lab.new_directory("inside")
    libraries = real.parent.parent / "lib"
    files = " ".join(map(str, [real, *libraries.glob("libnode.so.*"),
                               *libraries.glob("x86_64*/libnode.so.*")]))
    script = (f"mount -t tmpfs tmpfs {inside} && cd {inside} && cp {files} . && umount -l {inside}"
              f" && exec env LD_LIBRARY_PATH=.:{libraries} ./node {SOURCES}/steady.js "
              f"{ENDLESS}")
    process = lab.processes.start(["unshare", "--mount", "--pid", "--fork", "--kill-child",
                                   "--mount-proc", "bash", "-c", script])
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    pid, = wait_until(lambda: children.read_text().split(), "the container")
    wait_until(lambda: len(list(Path(f"/proc/{pid}/task").iterdir())) > 4, "node's threads")
    assert_split(Recording(lab, process, *RATE, pid=pid).measure(1200, "split"))


@pytest.mark.parametrize(("version", "tier"), [
    (version, tier) for version in VERSIONS for tier in TIERS
    if (tier != "maglev" or version == NEWEST)
    and (ALL_RUNTIMES or version == NEWEST and tier in ("interpreter", "maglev"))])
def test_no_caller_is_skipped_or_invented(lab, version, tier):
    flags = TIERS[tier] + ["--no-maglev"] * (version == NEWEST and tier == "baseline")
    recording = start(lab, [node(version), *flags, SOURCES / "calls.js", ENDLESS], "-F", 4000)
    profile = recording.measure(3000, "outer")
    lines, calls, wrong = marks("calls.js"), Counter(), Counter()
    for stack, samples in profile.stacks.items():
        own = written_in("calls.js", stack)[1:]
        if own and own[0].function != "work":
            wrong[own] += samples
        for caller, callee in zip(own, own[1:]):
            call = f"{caller.function}>{callee.function}"
            (calls if lines.get(call) == caller.line else wrong)[call] += samples
    assert calls["work>outer"] >= 2900, profile
    assert {"outer>inner", "inner>lookUp", "outer>count"} <= calls.keys()
    assert wrong.total() <= 0.002 * calls["work>outer"], wrong
    assert_whole(profile, 0.985)


def losses_in_builtins(lab, version, mode):
    """Of the samples in V8's builtins or JavaScript, the shares that do not reach Node's start and
    that are marked as cut."""
    def in_v8(stack):
        return any(frame.function.startswith("Builtins_") or frame.language == "javascript"
                   for frame in stack)

    recording = start(lab, [node(version), SOURCES / "builtins.js", ENDLESS], "-e", "cpu-clock:u",
                      "-F", 4000, "--call-graph", mode)
    recording.run_until(lambda: recording.collector.samples() >= 1600, "samples")
    profile = recording.stop()
    samples = profile.count(in_v8)
    assert samples >= 500, profile
    short = profile.count(lambda stack: in_v8(stack) and "node::Start" not in functions(stack))
    return short / samples, profile.collector.report(focus="^Builtins_")["cut_stacks"] / samples


@pytest.mark.parametrize("version", NEWEST_OR_ALL)
@pytest.mark.parametrize("mode", ["dwarf", pytest.param("auto", marks=slow)])
def test_stacks_through_builtins_are_no_worse_than_with_frame_pointers(lab, version, mode):
    """They have no CFI, and pop their return address. auto meets them so before it finds V8."""
    short, cut = losses_in_builtins(lab, version, mode)
    short_with_fp, cut_with_fp = losses_in_builtins(lab, version, "fp")
    assert short <= short_with_fp + 0.005
    if mode == "dwarf":  # auto also marks the stacks whose JavaScript has no names yet
        assert cut <= cut_with_fp + 0.02


@pytest.mark.parametrize("version", NEWEST_OR_ALL)
def test_callbacks_regular_expressions_and_webassembly(lab, version):
    recording = start(lab, scene(version, "callbacks"), *RATE)
    profile = recording.measure(200, "reviver", "throughRegexp", "fromWasm")
    callback = r"callbacks repeat \S+ throughParse .*v8::internal::Execution::Call .*reviver spin"
    # Until the agent has published Node's rules, a stack lacks the JavaScript beyond the C++.
    cut = profile.collector.report(focus="^reviver ", **recording.since)["cut_stacks"]
    assert matching(profile, "reviver spin") - matching(profile, callback) <= cut
    assert matching(profile, callback) >= 50
    assert matching(profile, r"throughRegexp .*\(regexp\)") >= 50
    stacks = Counter()
    for stack, samples in profile.of_language("javascript").items():
        if "throughWasm" in (names := functions(stack)):
            stacks[names[names.index("throughWasm") + 1:][:4]] += samples
    in_wasm = stacks["(wasm)", "(wasm)"] + stacks["(wasm)", ]
    called_back = sum(samples for names, samples in stacks.items()
                      if names[:3] == ("(wasm)", "fromWasm", "spin"))
    assert min(in_wasm, called_back) >= 50, stacks
    assert in_wasm + called_back >= 0.95 * stacks.total(), stacks
    assert_whole(profile)


@pytest.mark.parametrize("version", ONE_OR_ALL)
@pytest.mark.parametrize("name", ["threads", pytest.param("cluster", marks=slow)])
def test_workers_keep_their_own_stacks(lab, version, name):
    profile = start(lab, scene(version, name), *RATE).measure(200, "inFirst", "inSecond")
    first = matching(profile, "first repeat inFirst spin")
    second = matching(profile, "second repeat inSecond spin")
    assert min(first, second) >= 100, profile
    assert first + second == matching(profile, " spin")
    assert_whole(profile)


def run_unwatched(recording, rounds):
    """The agent reads these rounds' samples when most of their code has gone."""
    with recording.agent.frozen():
        last = recording.process.stdout.count("\n") + rounds
        recording.run_until(lambda: f"round {last}\n" in recording.process.stdout, "the rounds")


@pytest.mark.parametrize(("version", "flags"), [
    *(pytest.param(version, [], id=f"{version}-collected") for version in ONE_OR_ALL),
    *(pytest.param(version, ["--stress-compaction", "--stress-flush-code"], id=f"{version}-moved")
      for version in NEWEST_OR_ALL)])
def test_code_that_is_deoptimized_moved_and_collected_never_gets_a_wrong_name(lab, version, flags):
    def generated_functions():
        rows = recording.collector.report(by="symbol", **recording.since)["rows"]
        return sum(bool(re.match(r"inner\d", row["symbol"])) for row in rows)

    recording = start(lab, scene(version, "churn", *flags), "-F", 1000)
    recording.warm_up("churn")
    run_unwatched(recording, 8 if flags else 60)
    recording.run_until(lambda: generated_functions() >= 5, "the names of generated functions")
    profile = recording.stop()
    scripts = Counter()
    for stack, samples in profile.stacks.items():
        generated = [frame for frame in stack if re.fullmatch(r"(inner|outer)\d+", frame.function)]
        assert len({frame.file for frame in generated}) <= 1, stack
        for frame in generated:
            number = int(frame.function[5:])
            line = number % 50 + 1 + frame.function.startswith("outer")
            assert (frame.file, frame.first_line) == (f"generated{number}.js", line)
            assert frame.line in (0, line)
            scripts[number] += samples
        assert all(frame in generated or frame.function == "(anonymous)" for frame in stack
                   if frame.file.startswith("generated")), stack
        assert all(frame.file for frame in stack if frame.function == "(anonymous)"), stack
    assert len(scripts) >= 5, profile
    assert_whole(profile, 0.98)


@slow
@pytest.mark.parametrize("version", VERSIONS)
def test_deep_recursion(lab, version):
    profile = start(lab, scene(version, "deep"), "-F", 199).measure(50, "spin")
    depths = Counter()
    for stack, samples in profile.stacks.items():
        if "spin" in (names := functions(stack)):
            depths[names.count("recurse"), "deep" in names] += samples
    assert depths.keys() == {(1501, True)} and depths.total() >= 20


@slow
@pytest.mark.parametrize("version", VERSIONS)
def test_time_off_the_cpu_and_tracepoints(lab, version):
    machine.require_tracepoint("syscalls:sys_enter_futex")
    recording = start(lab, scene(version, "naps"), *RATE, "--trace-offcpu", "-e", "cpu-clock",
                      "-e", "syscalls:sys_enter_futex/period=1/")
    for event in ("offcpu-time", "syscalls:sys_enter_futex"):
        recording.run_until(lambda: recording.has(40, "nap", event=event), event)
        profile = read_profile(recording.collector, event=event)
        assert matching(profile, "naps repeat nap ") >= 20, profile
    recording.stop()


@pytest.mark.parametrize("version", ONE_OR_ALL)
def test_names_files_and_line_ends_of_a_module(lab, version):
    path = lab.new_directory("données") / "a b.mjs"
    variables = "".join(f"let v{i} = {i};" for i in range(80))
    path.write_text(
        "const shapes = {};\r\n"
        "shapes.größe = function (f) { return f() + 1; };\u2028"
        f"function 計算(f) {{ {variables} return shapes.größe(() => f() + "
        f"{'+'.join(f'v{i}' for i in range(80))}); }}\r"
        "class Shape { get area() { return 計算(inData); } }\n"
        "const { inData } = await import('data:text/javascript,export function inData() {"
        " let secret = 1; for (let i = 0; i < 1e6; i++) secret ^= i; return secret; }');\n"
        f"while (process.cpuUsage().user < {ENDLESS}e6) new Shape().area;\n", newline="")
    profile = start(lab, [node(version), path], *RATE).measure(100, "inData")
    stack = only("javascript", max(
        (stack for stack in profile.stacks if "inData" in functions(stack)),
        key=profile.stacks.get))
    assert [frame[:3] for frame in stack[-6:]] == [
        ("(anonymous)", str(path), 6), ("get area", str(path), 4), ("計算", str(path), 3),
        ("shapes.größe", str(path), 2), ("(anonymous)", str(path), 3), ("inData", "data:", 1)]


@slow
def test_unknown_build_keeps_its_native_frames(lab):
    copy = lab.new_directory("future")
    library, = (node(NEWEST).parent.parent / "lib").glob("libnode.so.*")
    stated = b"v8dbg_type_ScopeInfo__"
    (copy / library.name).write_bytes(library.read_bytes().replace(stated, stated.lower()))
    profile = record(lab, ["env", f"LD_PRELOAD={copy / library.name}",
                           f"LD_LIBRARY_PATH={library.parent}", node(NEWEST),
                           SOURCES / "steady.js", 0.5], *RATE)
    assert profile.of_language("javascript").keys() == {()}
    assert matching(profile, "node::Start") >= 100


def shares_of_cpu_profile(path):
    """Each function's share, with its callees, of the samples in TypeScript's compiler."""
    profile = json.loads(path.read_text())
    nodes = {entry["id"]: entry for entry in profile["nodes"]}
    parents = {child: key for key, entry in nodes.items() for child in entry.get("children", ())}
    stacks = Counter()
    for key, samples in Counter(profile["samples"]).items():
        stack = set()
        while key:
            frame = nodes[key]["callFrame"]
            if frame["url"].endswith("tsc.js"):
                stack.add((frame["functionName"] or "(anonymous)", frame["lineNumber"] + 1))
            key = parents.get(key)
        stacks[frozenset(stack)] += samples
    return shares(stacks)


def shares(stacks):
    total = sum(samples for stack, samples in stacks.items() if stack)
    found = Counter()
    for stack, samples in stacks.items():
        found.update(dict.fromkeys(stack, samples / total))
    return found


@slow
@pytest.mark.parametrize("version", VERSIONS)
def test_typescript_compiler_agrees_with_the_profiler_of_node(lab, version):
    if not TSC.exists():
        pytest.skip("needs node-typescript")
    output = lab.new_directory("profile")
    compile_page = [TSC, "--noEmit", "--project", ROOT / "collector/api/web"]
    process = lab.processes.start([node(version), "--cpu-prof", f"--cpu-prof-dir={output}",
                                   "--require", SOURCES / "gates.js", *compile_page], stdin=PIPE)
    process.wait_for("^ready$", "stdout")
    collector = lab.collector()
    agent = lab.agent("alpha").start_recording("-p", process.pid, "-F", 1000, to=collector,
                                               preexec_fn=keep_up)
    process.open_gate().wait_for("^done$", "stdout", timeout=600)
    agent.stop()
    process.open_gate().wait()
    profile = read_profile(collector)
    stacks = Counter()
    for stack, samples in profile.stacks.items():
        # Its profiler gives the garbage collector no callers.
        if not any("CollectGarbage" in name for name in functions(stack)):
            stacks[frozenset((frame.function, frame.first_line) for frame in stack
                             if frame.file.endswith("tsc.js"))] += samples
    ours, theirs = shares(stacks), shares_of_cpu_profile(*output.glob("*.cpuprofile"))
    errors = sorted(abs(ours[function] - share) for function, share in theirs.most_common(200))
    assert errors[100] < 0.03 and errors[-10] < 0.1, errors
    assert {function for function, share in theirs.items() if share > 0.02} <= ours.keys()
    assert matching(profile, r"\[javascript\]") < 0.01 * profile.samples
    assert_whole(profile, 0.995)
