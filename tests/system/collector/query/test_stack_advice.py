"""What answers say of cut stacks, unnamed JIT code and the agent's means of taking stacks."""

import json

import pytest

from harness.crafted import STACK_CUT, Recording
from harness.polyglot import NO_BPF, OLD_JAVA, send, send_jit_code
from harness.programs import CLIENT

NO_FRAME_POINTER, COPY_FULL, LARGEST_COPY_FULL, OF_A_LATER_RELEASE = 1, 4, 5, 31
WALKED = {"method": "kernel", "missing": None, "runtimes": []}


def test_each_program_gets_the_advice_for_its_own_cause(lab, collector):
    recording = Recording()
    for pid, (command, cause, samples) in enumerate([
            ("nginx", NO_FRAME_POINTER, 30), ("redis", NO_FRAME_POINTER, 10),
            ("gcc", LARGEST_COPY_FULL, 30), ("clang", COPY_FULL, 10),
            ("future", OF_A_LATER_RELEASE, 10), ("whole", None, 10)], 1):
        recording.comm(pid, command)
        for _ in range(samples):
            recording.sample(pid, [0x1000], misc=STACK_CUT | cause << 7 if cause else 0)
    send(lab, collector, "alpha", recording)

    def warnings(command=".*"):
        return collector.report(match=f'comm=~"{command}"').get("warnings", [])

    before = warnings()
    collector.compact()
    assert warnings() == before
    deep, shallow = before
    assert deep.startswith("30% of the stacks end early and lack callers, all in 'gcc'; ")
    assert "auto" in deep and "dwarf" not in deep
    assert shallow.startswith("40% of the stacks end early and lack callers, most often in 'nginx'")
    assert "frame pointers" in shallow and "--call-graph auto" in shallow
    assert "dwarf,64K" in warnings("clang")[0]
    assert "does not say why" in warnings("future")[0]
    assert warnings("whole") == []


@pytest.mark.parametrize("stacks, words", [
    (None, "only perfleet-agent's --call-graph auto"),
    ({"method": "frame_pointers", "missing": None}, "only perfleet-agent's --call-graph auto"),
    (NO_BPF, f"without BPF ({NO_BPF['missing']})"),
    (OLD_JAVA, "cannot read HotSpot 1.8.0"),
    ({**WALKED, "runtimes": [{"name": "V8", "language": "javascript"}]}, "V8's has no names in"),
    (WALKED, "no function of a runtime"),
    ({"method": "kernel", "missing": 1, "runtimes": [2, {"problem": "odd"}]}, "(odd)")])
def test_jit_code_is_not_blamed_on_a_symbol_file(collector, stacks, words):
    send_jit_code(collector, "alpha", stacks)
    host, = collector.stats()["hosts"]
    file, = host["unnamed_files"]
    assert host.get("stacks") == stacks
    assert file["cause"] == "jit_code" and words in file["advice"] and "perf map" in file["advice"]


def test_the_client_prints_what_each_host_lacks(processes, collector):
    for host, stacks in {"plain": NO_BPF, "legacy": OLD_JAVA}.items():
        send_jit_code(collector, host, stacks)
    command = [CLIENT, "stats", "--collector", collector.url]
    text = processes.run(command).stdout
    assert text.startswith("cpu-clock: 20 samples, 0 lost, 0.0% of the stacks cut\n")
    assert ("\nplain\n  stacks: unwound from copies of 16 KiB\n"
            "  no BPF, so no managed frames, and deep stacks are cut: it needs Linux 6.0\n"
            "  frames without a name: 100.0%\n    10 in [anon]: this is JIT code") in text
    assert "  runtime: HotSpot 1.8.0 in /opt/<b>?[2J/libjvm.so: this version is unknown\n" in text
    assert "  runtime: CPython 3.11.2 in /usr/bin/python3.11\n" in text
    assert json.loads(processes.run([*command, "--format", "json"]).stdout) == collector.stats()
