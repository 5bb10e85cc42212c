"""The agent and the collector, built for arm64, on Debian's arm64 kernel: `tests/run arm64`."""

import re

import pytest

from harness.elf import tool
from harness.guest import URL
from harness.guest_arm64 import COMPILER, SYSROOT, Arm64Guest
from harness.programs import BUILD, ROOT
from harness.scenes import FLAGS, PLAY, SCENES, SOURCE, check_scene, read_folded

pytestmark = pytest.mark.slow

BUILDS = {
    "plain": [],
    "signed": ["-mbranch-protection=standard"],
    "static": ["-static"],
    "pointers": ["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"],
}
STEADY = {"python": "python3.11 -S /steady.py", "ruby": "ruby3.1 --disable-gems /steady.rb",
          "php": "php8.2 -n /steady.php"}


@pytest.fixture(scope="module")
def guest(module_lab):
    if BUILD.name != "build-arm64":
        pytest.skip("needs the cross build of `tests/run arm64`")
    programs = module_lab.new_directory("programs")
    for name, flags in BUILDS.items():
        tool(*COMPILER, *FLAGS, *flags, "-o", programs / name, SOURCE)
    library = SYSROOT / "usr/lib/python3.11"
    files = {str(file.relative_to(SYSROOT)): file
             for file in (library / "os.py", *library.glob("encodings/*.py"))}
    files |= {file.name: file for file in (ROOT / "tests/workloads").glob("*/steady.*")}
    return Arm64Guest(module_lab, [
        *programs.iterdir(), *(SYSROOT / "usr/bin" / line.split()[0] for line in STEADY.values()),
        BUILD / "tests/unit/test_unwind_rows", BUILD / "tests/unit/test_walk_programs"], files)


def record(guest, host, options):
    """Returns the stacks."""
    guest.run(f"perfleet-agent record --collector {URL} --host {host} --spool /tmp/{host} -F 250 "
              f"{options}")
    return read_folded(guest.run(f"wget -q -O - {URL}/api/v1/export/folded?host={host}").stdout)


def cut_share(guest, host, focus):
    event = guest.get("stats", host=host, focus=focus)["events"][0]
    assert event["samples"] >= 10
    return event["cut_share"]


def test_rows_are_those_of_libdw(guest):
    assert "[       OK ] test_rows_are_those_of_libdw" in guest.run("test_unwind_rows").stdout


def test_the_verifier_takes_every_program(guest):
    assert "[       OK ] test_every_program_loads" in guest.run("test_walk_programs").stdout


@pytest.mark.parametrize("language", STEADY)
def test_runtimes(guest, language):
    pid = guest.run(f"{STEADY[language]} 1000 >/dev/null 2>&1 & sleep 8; echo $!").stdout.strip()
    stacks = record(guest, language, f"-e cpu-clock:u --duration 4 -p {pid}")
    guest.run(f"kill {pid}")
    hot, cold = (sum(count for stack, count in stacks.items()
                     if re.search(rf"^_start;.*;[^;]*\b{name} \(/steady", stack))
                 for name in ("hot", "cold"))
    assert hot > cold > 0 and hot + cold > 0.8 * stacks.total(), stacks


@pytest.mark.parametrize("build", ["plain", "signed"])
def test_scenes_walked_in_the_kernel(guest, build):
    scenes = ["plain", "libc", "vdso", "signal", "thread"]
    stacks = record(guest, f"auto-{build}", f"-e cpu-clock:u -- {build} 1.5 {' '.join(scenes)}")
    for scene in scenes:
        check_scene(stacks, scene)
    status = guest.get("hosts", host=f"auto-{build}")["hosts"][0]["status"]["stacks"]
    assert status["method"] == "kernel" and status["walked"] - status["finished_from_copy"] > 100


@pytest.mark.parametrize("build", BUILDS)
def test_scenes(guest, build):
    scenes = [scene for scene in SCENES if (scene, build) != ("plt", "static")]
    # The emulator seldom stops in the PLT's few instructions.
    plays = " ".join(scenes + ["plt"] * 4)
    stacks = record(guest, build, f"--call-graph dwarf -e cpu-clock:u -- {build} 0.5 {plays}")
    if build != "pointers":
        # A frame pointer does not tell where a caller without one has its frame.
        scenes.remove("jit")
        assert cut_share(guest, build, r"^\[jit\]") == 1
        through_jit = [stack for stack in stacks if re.search(r"\[jit\].*;work", stack)]
        assert through_jit and all(stack.startswith("scene_jit;[jit]") for stack in through_jit)
    for scene in scenes:
        check_scene(stacks, scene)
    assert cut_share(guest, build, "^(realigned|compare|handler|thread_main)$") == 0


def test_kernel_frames_join_a_sleep(guest):
    stacks = record(guest, "sleep", "--call-graph dwarf -e context-switches/period=1/ "
                                    "-- signed 0.01 sleep")
    assert any(re.match(rf"{PLAY}scene_sleep;.*nanosleep.*;schedule", stack) for stack in stacks)


def test_frame_pointers_are_judged(guest):
    record(guest, "kept", "--call-graph fp -e cpu-clock:u -- pointers 0.3 libc thread")
    assert cut_share(guest, "kept", "^work$") == 0
    record(guest, "deep", "--call-graph fp -e cpu-clock:u -- pointers 0.3 deep")
    assert cut_share(guest, "deep", "^descend$") > 0.9
