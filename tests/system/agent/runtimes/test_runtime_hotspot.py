"""Java programs, started the ordinary way and recorded with the default call graph."""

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
from harness.runtimes import (ALL_RUNTIMES, DEBIAN, functions, program, read_profile, record,
                              record_running, versions)

pytestmark = [pytest.mark.usefixtures("root"),
              pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")]

SOURCES = ROOT / "tests/workloads/hotspot"
VERSIONS = versions([DEBIAN], [f"openjdk={n}" for n in (11, 17, 20, 21, 22, 23, 24, 25)])
FEW_VERSIONS = versions([DEBIAN], ["openjdk=11", "openjdk=25"])
SCENES = ("deoptimised calls adapters intrinsics jni reflection deep names exceptions unloading "
          "threads garbage").split()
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


def short(stack):
    """Such as "main play calls dispatch Add.next"."""
    return re.sub(r"scenes\.Scenes[.$]", "", " ".join(functions(stack)))


def share_of(profile, part, whole):
    """Among the stacks that match one pattern, the share that also match another."""
    texts = Counter()
    for stack, samples in profile.stacks.items():
        texts[short(stack)] += samples
    chosen = {text: samples for text, samples in texts.items() if re.search(whole, text)}
    assert sum(chosen.values()) >= 10, f"too few samples in {whole}"
    return sum(n for text, n in chosen.items() if re.search(part, text)) / sum(chosen.values())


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


@pytest.fixture(scope="module")
def scenes(module_lab, version, classes):
    """-Xbatch makes compilation keep step with the program on a busy machine."""
    return record(module_lab, java(
        version, classes, "-Xbatch", "-XX:+UseG1GC", "-XX:CompileCommand=exclude,*::slow*",
        "-XX:CompileCommand=dontinline,*::maybeInvalidate", "scenes.Scenes", 0.25, *SCENES), *RATE)


def assert_steady(profile):
    def stack_of(name):
        return (("steady.main", line("steady.java", "main")),
                *[("steady.descend", line("steady.java", "descend"))] * 12,
                ("steady.descend", line("steady.java", f"call {name}")),
                (f"steady.{name}", line("steady.java", f"{name} loop")))

    hot, cold = (profile.count(lambda stack: stack_of(name) == tuple(
        (frame.function, frame.line) for frame in methods(stack))) for name in ("hot", "cold"))
    assert hot + cold > 0.97 * profile.count(lambda s: "steady.descend" in functions(s)), profile
    assert hot / (hot + cold) == pytest.approx(0.7, abs=0.07), profile
    assert whole_share(profile) > 0.99, profile
    frame = next(frame for stack in profile.stacks for frame in stack
                 if frame.function == "steady.hot")
    assert (frame.file, frame.first_line) == ("steady.java", line("steady.java", "hot loop"))


@pytest.mark.parametrize("jdk", FEW_VERSIONS)
@pytest.mark.parametrize("flags", TIERS + (OTHER_TIERS if ALL_RUNTIMES else []), ids=str)
def test_the_split_and_its_lines_are_right_in_each_tier(lab, classes, jdk, flags):
    assert_steady(record(lab, java(jdk, classes, *flags, "steady", 0.5), *RATE))


@pytest.mark.parametrize("jdk", versions([DEBIAN], VERSIONS))
def test_a_vm_that_ran_before_the_agent_in_a_container(lab, classes, jdk):
    inside = lab.new_directory("inside")
    script = 'mount --bind "$0" "$1" && exec "$1/bin/java" -cp "$2" steady 300'
    container = lab.processes.start(["unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
                                     "sh", "-c", script, home(jdk), inside, classes])
    container.wait_for("ready", "stdout")
    pid = int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
    profile = record_running(lab, pid, *RATE, samples=1500)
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


def test_an_unloaded_class_never_gets_the_name_of_its_successor(scenes):
    assert share_of(scenes, r"runOdd Two\.|runTwo Odd\.", r"run(Odd|Two) \S+ spin") == 0
    assert share_of(scenes, r"(Odd|Two)\.run", r"run(Odd|Two) \S+ spin") > 0.3


def test_threads_of_java_and_of_the_vm(scenes):
    assert share_of(scenes, r"JavaCalls::call_helper java.lang.Thread.run .*inThread",
                    "inThread") > 0.99
    for work in ("CompileBroker::invoke_compiler_on_method", "G1ParScanThreadState::"):
        assert share_of(scenes, r"^\S+ \S+ thread_native_entry ", work) > 0.99


def test_a_virtual_thread_has_its_carrier_or_is_cut_at_its_own_frames(lab, classes, version):
    if major(version) < 21:
        pytest.skip("has no virtual threads")
    scenes = record(lab, java(version, classes, "-Xbatch", "scenes.Scenes", 1, "virtual"), *RATE)
    whole = r"ForkJoinWorkerThread.run .*Continuation.enterSpecial .* (mounted ){6}spin"
    cut = r"^(\S*(Continuation|VirtualThread|[lL]ambda)\S* )*(mounted ){1,6}spin"
    assert share_of(scenes, f"{whole}|{cut}", "mounted spin") == 1
    assert share_of(scenes, whole, "mounted spin") > 0.1


@pytest.mark.parametrize("jdk", FEW_VERSIONS)
def test_off_cpu_time_and_tracepoints(lab, classes, jdk):
    machine.require_tracepoint("syscalls:sys_enter_futex")
    process = lab.processes.start(java(jdk, classes, "scenes.Scenes", 600, "sleeping"))
    process.wait_for("ready", "stdout")
    profile = record_running(lab, process.pid, "--trace-offcpu", "-e", "syscalls:sys_enter_futex",
                             "--chunk-seconds", 0.3, samples=2000)
    for event in ("offcpu-time", "syscalls:sys_enter_futex"):
        assert share_of(read_profile(profile.collector, event=event),
                        r"main play sleeping java.lang.Thread.sleep", "JVM_Sleep") > 0.9


@slow
@pytest.mark.parametrize("jdk", FEW_VERSIONS)
def test_the_flight_recorder_sees_the_same_stacks(lab, classes, jdk):
    recording = lab.new_directory("jfr") / "steady.jfr"
    profile = record(lab, java(jdk, classes, "-XX:TieredStopAtLevel=1", "-XX:StartFlightRecording="
                               f"settings=profile,filename={recording}", "steady", 1.5))
    printed = subprocess.check_output([home(jdk) / "bin/jfr", "print", "--json", "--stack-depth",
                                       "64", "--events", "jdk.ExecutionSample", recording])
    theirs = Counter(
        tuple((f"{frame['method']['type']['name']}.{frame['method']['name']}", frame["lineNumber"])
              for frame in reversed(event["values"]["stackTrace"]["frames"]))
        for event in json.loads(printed)["recording"]["events"])
    ours = Counter(tuple((frame.function, frame.line) for frame in methods(stack))
                   for stack in profile.stacks.elements())

    def commonest(stacks):
        ranked = [stack for stack, _ in stacks.most_common() if "steady.descend" in dict(stack)]
        return set(ranked[:2])

    assert len(commonest(ours)) == 2
    assert commonest(ours) == commonest(theirs)


@slow
@pytest.mark.parametrize("flag", ["+UseZGC", "+UseShenandoahGC", "+UseParallelGC",
                                  "+PreserveFramePointer"])
def test_other_collectors_and_frame_pointers(lab, classes, flag):
    profile = record(lab, java("openjdk=25", classes, f"-XX:{flag}", "-Xmx256m", "scenes.Scenes",
                               0.5, "calls", "garbage", "reflection"), *RATE)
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
