"""Go's switches between stacks, in the kernel's walk and in the agent's."""

import os
import shutil
import subprocess

import pytest

from harness.programs import ROOT
from harness.runtimes import ALL_RUNTIMES, DEBIAN, program, versions

STRIPPED = "-ldflags=-s -w"
FLAGS = [STRIPPED, *["-buildmode=exe", "-buildmode=pie"] * ALL_RUNTIMES]
MAIN = r"runtime\.goexit[^;]*;runtime\.main;main\.main;"


@pytest.fixture(scope="module", params=versions([DEBIAN], ["go"]))
def version(request):
    return request.param


@pytest.fixture(scope="module", params=FLAGS)
def switches(request, module_lab, version):
    directory = module_lab.new_directory("go")
    for name in ("switches.go", "switches_c.c"):
        shutil.copy(ROOT / "tests/workloads/unwind" / name, directory)
    (directory / "go.mod").write_text("module switches\ngo 1.19\n")
    subprocess.run([program(version, "go"), "build", request.param], cwd=directory, check=True,
                   env={**os.environ, "CGO_ENABLED": "1", "CC": "gcc", "GOTOOLCHAIN": "local"})
    return directory / "switches"


@pytest.mark.parametrize("mode", ["auto", "dwarf"])
def test_stacks_reach_the_goroutine(host, processes, switches, version, mode):
    # Preemption would send signals to other goroutines too, the more the busier the host is.
    target = processes.start([switches, 5], env={"GODEBUG": "asyncpreemptoff=1"})
    with host.warm(target.pid, "-e", "cpu-clock:u", "-F", 4000, mode=mode):
        host.wait_for_samples(1500)
        host.wait_for_samples(10, focus=r"^runtime\.sigtrampgo$")
        target.freeze()
    # Go before 1.21 switches without a frame, which hides the runtime's function that asks for it.
    hidden = "?" if version == DEBIAN else ""
    to_c = rf"main\._Cfunc_\w+[^;]*;(runtime\.cgocall;){hidden}runtime\.asmcgocall[^;]*;"
    host.check(r"asmcgocall[^;]*;(?!.*runtime\.)", rf"{MAIN}main\.viaC(allback)?;{to_c}", 0.99)
    # As with fp, the frame pointers of newer Go end where C has called back.
    under_c = rf"({MAIN}main\.viaCallback;.*;)" + "?" * (mode == "dwarf" and version != DEBIAN)
    host.check(r"main\.leaf$", rf"{under_c}crosscall2;.*calledBack;main\.leaf$")
    host.check(r"runtime\.callers\.func1", rf"{MAIN}main\.viaSystemStack;(runtime\.[Cc]allers;)*"
               r"runtime\.systemstack[^;]*;runtime\.callers\.func1", 0.98)
    host.check(r"time\.now[^;]*;.*vdso", rf"{MAIN}main\.viaVdso;time\.Now;")
    host.check(r"runtime\.sigtrampgo", rf"{MAIN}main\..*;runtime\.sigtrampgo", 0.8)
    host.check(r"runtime\.copystack", r"(runtime\.goexit.*;)?runtime\.morestack[^;]*;runtime\.new",
               0.9)
    if mode == "auto" and os.geteuid() == 0:
        host.check(r"runtime\.callers\.func1", r".*;runtime\.callers;runtime\.systemstack", 0.98)
    # A copy lacks the C frames under a callback, and the top of a stack that a signal has left.
    excusable = host.event(focus="cgocallback|[sS]igtramp|__restore_rt")["cut_stacks"]
    excused = excusable if mode == "dwarf" else 0
    event = host.event()
    assert event["cut_stacks"] - excused < 0.005 * event["samples"]
