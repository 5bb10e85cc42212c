"""The default stacks of a whole host on Debian's 6.1 kernel, with the rights to BPF and without."""

import re
from pathlib import Path

import pytest

from harness import BUILD, ROOT, workload
from harness.guest import URL, Guest
from harness.scenes import check_scene, read_folded

pytestmark = pytest.mark.slow

PYTHON = Path("/usr/bin/python3").resolve()
LIBRARY = Path("/usr/lib") / PYTHON.name
STEADY = ROOT / "tests/workloads/cpython/steady.py"
PERFMON = ("/usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups"
           " --inh-caps +perfmon --ambient-caps +perfmon")


@pytest.fixture(scope="module")
def guest(module_lab):
    return Guest(module_lab, programs=[BUILD / "tests/unit/test_walk_programs", PYTHON,
                                       *workload("scenes")],
                 files=[STEADY, LIBRARY / "os.py", *LIBRARY.glob("encodings/*.py")])


def record(guest, host, options, wrapper=""):
    guest.run(f"{wrapper} perfleet-agent record --collector {URL} --host {host} "
              f"--spool /tmp/{host} -F 250 {options}")
    return guest.get("hosts", host=host)["hosts"][0]["status"]["stacks"]


def stacks_of(guest, host, comm):
    return read_folded(guest.run(f"wget -q -O - '{URL}/api/v1/export/folded?host={host}"
                                 f"&match=comm=%22{comm}%22'").stdout)


def test_the_verifier_takes_every_program(guest):
    assert "[       OK ] test_every_program_loads" in guest.run("test_walk_programs").stdout


def test_a_whole_host_with_programs_that_ran_before_the_agent(guest):
    python = guest.run(f"{PYTHON.name} -S {STEADY} 1000 >/dev/null 2>&1 & echo $!; sleep 2").stdout
    status = record(guest, "whole", "-a -- scenes 0.5 plain libc signal thread")
    guest.run(f"kill {python}")
    assert status["method"] == "kernel" and status["finished_from_copy"] < status["walked"]
    for scene in ("plain", "libc", "signal", "thread"):
        check_scene(stacks_of(guest, "whole", "scenes"), scene)
    stacks = stacks_of(guest, "whole", PYTHON.name)
    named = sum(count for stack, count in stacks.items()
                if re.search(r"^_start;.*;handle;render;work", stack))
    assert named > 50 and named > 0.98 * stacks.total(), stacks


def test_a_cpu_that_comes_back_has_its_stacks_walked(guest):
    online = "/sys/devices/system/cpu/cpu1/online"
    record(guest, "back", f"-a -- sh -c 'echo 0 >{online}; echo 1 >{online}; sleep 2; "
                          "taskset 2 scenes 0.5 plain'")
    check_scene(stacks_of(guest, "back", "scenes"), "plain")


def test_without_cap_bpf_stacks_are_copied(guest):
    status = record(guest, "copies", "-- scenes 0.3 plain libc", PERFMON)
    assert status["method"] == "copies" and "CAP_BPF" in status["missing"]
    check_scene(stacks_of(guest, "copies", "scenes"), "libc")
    assert re.search(r"stacks walked in the kernel +no: .*CAP_BPF",
                     guest.run(f"{PERFMON} perfleet-agent check").stdout)
    assert re.search(r"stacks walked in the kernel +yes", guest.run("perfleet-agent check").stdout)
