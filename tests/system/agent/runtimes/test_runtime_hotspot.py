"""Java programs, started the ordinary way and recorded with the default call graph."""

import functools
import json
import platform
import re
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, machine
from harness.bytecode import impossible_calls
from harness.live_recording import LiveRecording
from harness.processes import wait_until
from harness.runtimes import (ALL_RUNTIMES, DEBIAN, functions, program, read_profile, record,
                              versions)

pytestmark = [pytest.mark.usefixtures("root"),
              pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")]

SOURCES = ROOT / "tests/workloads/hotspot"
VERSIONS = versions([DEBIAN], [f"openjdk={n}" for n in (11, 17, 20, 21, 22, 23, 24, 25)])
FEW_VERSIONS = versions([DEBIAN], ["openjdk=11", "openjdk=25"])
# Each scene is played until so many samples match each pattern. The first has its effect only
# once, and the last is the one that would fill the rings of an agent that is held up.
SCENES = {
    "deoptimised": {"afterInvalidation": 10},
    "calls": {r"(Add|Shift|Flip)\.": 100, "vtable": 50},
    "adapters": {"slowLeaf": 20, "I2C/C2I": 30},
    "intrinsics": {"updateBytesCRC32": 50, r" j?byte_\w*arraycopy": 50},
    "jni": {"spin_in_c": 20, "calledBack": 20},
    "reflection": {" reflected": 200},
    "names": {r"names \S+ spin": 20},
    "exceptions": {"exceptions fail": 20},
    "threads": {"inThread": 20},
    "garbage": {"G1ParScanThreadState::": 10},
    "deep": {"recurse spin": 20},
}
TIERS = [[], ["-Xint"]]
OTHER_TIERS = [["-XX:TieredStopAtLevel=1"], ["-Xint", "-Xshare:off"]]
RATE = ("-F", 2000)
slow = pytest.mark.skipif(not ALL_RUNTIMES, reason="needs PERFLEET_ALL_RUNTIMES=1")


def home(version):
    java = program(version, "java")
    return java.resolve().parent.parent if java.exists() else pytest.skip("needs a JDK")


def major(version):
    return 17 if version == DEBIAN else int(version.split("=")[1])


def line(source, marker):
    lines = (SOURCES / source).read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {marker}"))


def methods(stack):
    """Without the VM's stubs, which have no file."""
    return tuple(frame for frame in stack if frame.language == "java" and frame.file)


@functools.cache
def short(stack):
    """Such as "main play calls dispatch Add.next"."""
    return re.sub(r"scenes\.Scenes[.$]", "", " ".join(functions(stack)))


def count_of(profile, *patterns):
    return profile.count(lambda stack: all(re.search(text, short(stack)) for text in patterns))


def share_of(profile, part, whole):
    """Among the stacks that match one pattern, the share that also match another."""
    samples = count_of(profile, whole)
    assert samples >= 10, f"too few samples in {whole}"
    return count_of(profile, whole, part) / samples


def whole_share(profile):
    """Of the samples in generated code or below it, those that reach the start of their thread."""
    def is_java(stack):
        return any(frame.language == "java" for frame in stack)

    whole = profile.count(lambda stack: is_java(stack) and "libc" in stack[0].dso)
    return whole / profile.count(is_java)


@pytest.fixture(scope="module")
def classes(module_lab):
    directory, jdk = module_lab.new_directory("classes"), home(DEBIAN)
    subprocess.run([jdk / "bin/javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8",
                    "--release", "11", "-d", directory, *SOURCES.glob("*.java")], check=True)
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", f"-I{jdk}/include", f"-I{jdk}/include/linux",
                    "-o", directory / "libscenes.so", SOURCES / "scenes_jni.c"], check=True)
    return directory


def java(version, classes, *arguments):
    return [home(version) / "bin/java", "-cp", classes, f"-Djava.library.path={classes}",
            *arguments]


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


class Stage:
    """Scenes.java under an agent. -Xbatch makes compilation keep step on a busy machine."""

    def __init__(self, lab, version, classes, *options, flags=RATE):
        self.vm = lab.processes.start(java(version, classes, "-Xbatch", *options, "scenes.Scenes",
                                           0.25), stdin=subprocess.PIPE)
        self.vm.wait_for("ready", "stdout")
        self.recording = LiveRecording(lab, "-p", self.vm.pid, *flags)

    def start(self, scenes):
        self.vm.popen.stdin.write("".join(f"{scene}\n" for scene in scenes).encode())
        self.vm.popen.stdin.flush()

    def play(self, scenes):
        done = self.vm.stdout.count("done") + len(scenes)
        self.start(scenes)
        wait_until(lambda: self.vm.stdout.count("done") == done, f"the end of {scenes}")

    def record(self, wanted):
        """wanted is like SCENES. The VM outlives the agent, which may read its names late."""
        def has_enough(profile):
            lacking = [scene for scene, counts in wanted.items()
                       if any(count_of(profile, text) < count for text, count in counts.items())]
            self.play(lacking)
            return not lacking

        self.play(list(wanted))
        profile = self.recording.stop_when(has_enough)
        self.vm.kill()
        return profile


@pytest.fixture(scope="module")
def scenes(module_lab, version, classes):
    return Stage(module_lab, version, classes, "-XX:+UseG1GC",
                 "-XX:CompileCommand=exclude,*::slow*",
                 "-XX:CompileCommand=dontinline,*::maybeInvalidate").record(SCENES)


def steady_stack(name):
    return (("steady.main", line("steady.java", "main")),
            *[("steady.descend", line("steady.java", "descend"))] * 12,
            ("steady.descend", line("steady.java", f"call {name}")),
            (f"steady.{name}", line("steady.java", f"{name} loop")))


def java_stacks(profile):
    stacks = Counter()
    for stack, samples in profile.stacks.items():
        stacks[tuple((frame.function, frame.line) for frame in methods(stack))] += samples
    return stacks


def record_steady(lab, pid, samples=1100):
    """With so many samples, the split has a standard deviation of 0.014."""
    return LiveRecording(lab, "-p", pid, *RATE).stop_when(
        lambda profile: count_of(profile, "steady.descend") >= samples)


def assert_steady(profile):
    hot, cold = (java_stacks(profile)[steady_stack(name)] for name in ("hot", "cold"))
    assert hot + cold > 0.97 * profile.count(lambda s: "steady.descend" in functions(s)), profile
    assert hot / (hot + cold) == pytest.approx(0.7, abs=0.07), profile
    assert whole_share(profile) > 0.99, profile
    frame = next(frame for stack in profile.stacks for frame in stack
                 if frame.function == "steady.hot")
    assert (frame.file, frame.first_line) == ("steady.java", line("steady.java", "hot loop"))


@pytest.mark.parametrize("jdk", FEW_VERSIONS)
@pytest.mark.parametrize("flags", TIERS + (OTHER_TIERS if ALL_RUNTIMES else []), ids=str)
def test_the_split_and_its_lines_are_right_in_each_tier(lab, classes, jdk, flags):
    vm = lab.processes.start(java(jdk, classes, *flags, "steady", 300))
    vm.wait_for("ready", "stdout")
    assert_steady(record_steady(lab, vm.pid))


@pytest.mark.parametrize("jdk", FEW_VERSIONS)
def test_a_vm_that_starts_under_the_agent(lab, classes, jdk):
    recording = LiveRecording(lab, *RATE, command=java(jdk, classes, "steady", 300))
    profile = recording.stop_when(lambda so_far: count_of(so_far, "steady.hot") >= 200)
    assert java_stacks(profile)[steady_stack("hot")] > 0.9 * count_of(profile, "steady.hot")


@pytest.mark.parametrize("jdk", versions([DEBIAN], VERSIONS))
def test_a_vm_that_ran_before_the_agent_in_a_container(lab, classes, jdk):
    inside = lab.new_directory("inside")
    script = 'mount --bind "$0" "$1" && exec "$1/bin/java" -cp "$2" steady 300'
    container = lab.processes.start(["unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
                                     "sh", "-c", script, home(jdk), inside, classes])
    container.wait_for("ready", "stdout")
    pid = int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
    profile = record_steady(lab, pid)
    assert_steady(profile)
    assert profile.share(lambda stack: "steady.main" in functions(stack)) > 0.5


def test_stacks_are_whole_and_named(scenes):
    assert whole_share(scenes) > 0.99
    assert scenes.share(lambda stack: "[java]" in functions(stack)) < 0.005


def test_each_caller_has_a_call_of_the_next_method_on_its_line(scenes, version, classes):
    wrong, checked = impossible_calls(scenes, home(version) / "bin/javap", classes)
    assert checked > 100
    assert not wrong


def test_prologues_epilogues_and_dispatch_stubs_keep_their_callers(scenes):
    assert share_of(scenes, r"main play calls dispatch \w+\.\w+\b", r"(Add|Shift|Flip)\.") > 0.98
    assert share_of(scenes, "play calls dispatch vtable", "(^|play |calls |dispatch )vtable") > 0.98


def test_calls_between_compiled_and_interpreted_methods(scenes):
    assert share_of(scenes, "main play adapters slowOuter fastMiddle slowLeaf", "slowLeaf") > 0.99
    assert share_of(scenes, r" main .* I2C/C2I", "I2C/C2I") > 0.9


def test_intrinsics_have_their_names_and_callers(scenes):
    assert share_of(scenes, "main play intrinsics ", "updateBytesCRC32") > 0.98
    assert share_of(scenes, "main play ", r" j?byte_\w*arraycopy") > 0.95


def test_native_frames_lie_between_the_java_frames_of_a_callback(scenes):
    through_c = "main play jni throughC Java_scenes_Scenes_throughC"
    assert share_of(scenes, f"{through_c} spin_in_c", "spin_in_c") > 0.99
    callback = "jni_CallStaticLongMethod .*JavaCalls::call_helper calledBack"
    assert share_of(scenes, f"{through_c} {callback}", "calledBack") > 0.99


def test_reflection_method_handles_and_lambdas(scenes):
    assert share_of(scenes, r"main play reflection \S+.* reflected", " reflected") > 0.98
    for way in (r"java.lang.reflect.Method.invoke", r"java.lang.invoke.\S+",
                r"\$Lambda.applyAsLong lambda\$reflection\$0"):
        assert share_of(scenes, f"play reflection {way} ", " reflected") > 0.05


def test_deep_recursion_is_whole(scenes):
    assert share_of(scenes, "main play deep (recurse ){1001}spin", "recurse spin") > 0.99


def test_names_beyond_ascii(scenes):
    assert share_of(scenes, "play names größe_𠮷 spin", r"names \S+ spin") == 1
    assert {frame.file for stack in scenes.stacks for frame in stack
            if frame.function == "scenes.Scenes.größe_𠮷"} == {"scenes/Scenes.java"}


def test_a_deoptimised_frame_keeps_its_line(scenes):
    assert share_of(scenes, "main play deoptimised assuming maybeInvalidate afterInvalidation",
                    "afterInvalidation") == 1
    lines = {frame.line for stack in scenes.stacks if "afterInvalidation" in short(stack)
             for frame in stack if frame.function.endswith(".assuming")}
    assert lines == {line("Scenes.java", "deoptimised here")}


def test_an_unloaded_class_never_gets_the_name_of_its_successor(lab, classes, version):
    """These classes live for milliseconds, so the agent comes too late for some."""
    stage = Stage(lab, version, classes, "-XX:+UseG1GC")
    with stage.recording.agent.frozen():
        stage.play(["unloading"])
    profile = stage.record({"unloading": {r"runOdd Odd\.run": 30, r"runTwo Two\.run": 30}})
    assert count_of(profile, r"runOdd Two\.|runTwo Odd\.") == 0


def test_threads_of_java_and_of_the_vm(scenes):
    assert share_of(scenes, r"JavaCalls::call_helper java.lang.Thread.run .*inThread",
                    "inThread") > 0.99
    for work in ("CompileBroker::invoke_compiler_on_method", "G1ParScanThreadState::"):
        assert share_of(scenes, r"^\S+ \S+ thread_native_entry ", work) > 0.99


def test_a_virtual_thread_has_its_carrier_or_is_cut_at_its_own_frames(lab, classes, version):
    if major(version) < 21:
        pytest.skip("has no virtual threads")
    # If it were inlined, a sample on the way down could take the place of a copy that never runs.
    stage = Stage(lab, version, classes, "-XX:CompileCommand=dontinline,*::spin")
    scenes = stage.record({"virtual": {"mounted spin": 1000}})
    whole = r"ForkJoinWorkerThread.run .*Continuation.enterSpecial .* (mounted ){6}spin"
    cut = r"^(\S*(Continuation|VirtualThread|[lL]ambda)\S* )*(mounted ){1,6}spin"
    assert share_of(scenes, f"{whole}|{cut}", "mounted spin") == 1
    assert share_of(scenes, whole, "mounted spin") > 0.1
    assert share_of(scenes, r"lambda\$virtual\S+ mounted", "runContinuation .* mounted") == 1


@pytest.mark.parametrize("jdk", FEW_VERSIONS)
def test_off_cpu_time_and_tracepoints(lab, classes, jdk):
    machine.require_tracepoint("syscalls:sys_enter_futex")
    events = "offcpu-time", "syscalls:sys_enter_futex"
    stage = Stage(lab, jdk, classes, flags=("--trace-offcpu", "-e", events[1]))
    stage.start(["sleeping"] * 1000)
    for event in events:
        stage.recording.wait(lambda profile: count_of(profile, "JVM_Sleep") >= 200, event=event)
    stage.recording.stop()
    for event in events:
        assert share_of(read_profile(stage.recording.collector, event=event),
                        r"main play sleeping java.lang.Thread.sleep", "JVM_Sleep") > 0.9


@slow
@pytest.mark.parametrize("jdk", FEW_VERSIONS)
def test_the_flight_recorder_sees_the_same_stacks(lab, classes, jdk):
    """Without DebugNonSafepoints, it charges the end of a loop to whatever was inlined next."""
    recording = lab.new_directory("jfr") / "steady.jfr"
    vm = lab.processes.start(java(
        jdk, classes, "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions",
        f"-XX:StartFlightRecording=settings=profile,filename={recording}",
        "-XX:+DebugNonSafepoints", "steady", 300))
    vm.wait_for("^ready", "stdout")
    ours = java_stacks(record_steady(lab, vm.pid, samples=4000))
    vm.stop(status=None)
    printed = subprocess.check_output([home(jdk) / "bin/jfr", "print", "--json", "--stack-depth",
                                       "64", "--events", "jdk.ExecutionSample", recording])
    theirs = Counter(
        tuple((f"{frame['method']['type']['name']}.{frame['method']['name']}", frame["lineNumber"])
              for frame in reversed(event["values"]["stackTrace"]["frames"]))
        for event in json.loads(printed)["recording"]["events"])
    commonest = [stack for stack, _ in ours.most_common(2)]
    assert all(theirs[stack] for stack in commonest), theirs
    for stacks in ours, theirs:
        in_steady = sum(n for stack, n in stacks.items() if "steady.descend" in dict(stack))
        assert sum(stacks[stack] for stack in commonest) > 0.9 * in_steady, stacks


@slow
@pytest.mark.parametrize("flag", ["+UseZGC", "+UseShenandoahGC", "+UseParallelGC",
                                  "+PreserveFramePointer"])
def test_other_collectors_and_frame_pointers(lab, classes, flag):
    profile = Stage(lab, "openjdk=25", classes, f"-XX:{flag}", "-Xmx256m").record(
        {scene: {f"play {scene}": 500} for scene in ("calls", "garbage", "reflection")})
    assert whole_share(profile) > 0.99
    assert not impossible_calls(profile, home("openjdk=25") / "bin/javap", classes)[0]


@slow
def test_the_barrier_at_a_method_s_entry_has_its_true_caller(lab, classes):
    """This collector arms it again and again. Its frame holds return addresses of earlier calls."""
    stage = Stage(lab, "openjdk=25", classes, "-XX:+UseShenandoahGC", "-Xmx64m",
                  "-XX:+UnlockDiagnosticVMOptions", "-XX:ShenandoahGCHeuristics=aggressive",
                  flags=("-F", 10000))
    profile = stage.record({scene: {"method_entry_barrier": 1500}
                            for scene in ("threads", "unloading", "reflection")})
    profile.stacks = Counter({stack: samples for stack, samples in profile.stacks.items()
                              if "method_entry_barrier" in functions(stack)})
    assert whole_share(profile) > 0.99
    assert not impossible_calls(profile, home("openjdk=25") / "bin/javap", classes)[0]


@slow
@pytest.mark.parametrize("jdk", ["openjdk=11", "openjdk=17", "openjdk=21", "openjdk=25"])
def test_javac(lab, jdk):
    work = lab.new_directory("javac")
    with zipfile.ZipFile(home(jdk) / "lib/src.zip") as sources:
        files = [sources.extract(name, work) for name in sources.namelist()
                 if name.startswith("java.base/java/util/concurrent/Concurrent")]
    profile = record(lab, [home(jdk) / "bin/javac", "-d", work / "out", "--patch-module",
                           f"java.base={work}/java.base", *files], *RATE)
    assert whole_share(profile) > 0.995
    assert share_of(profile, "main.JavaCompiler.compile ", "comp.Attr.attrib") > 0.98
    wrong, checked = impossible_calls(profile, home(jdk) / "bin/javap", work)
    assert checked > 2000
    assert sum(wrong.values()) <= profile.samples / 2000, wrong


@slow
def test_an_older_java_keeps_its_native_frames(lab):
    profile = record(lab, [home("openjdk=8") / "bin/java", "-Xint", "-version"], *RATE)
    assert profile.count(lambda stack: any("libjvm" in frame.dso for frame in stack)) > 10
    assert profile.count(lambda stack: any(frame.language == "java" for frame in stack)) == 0
