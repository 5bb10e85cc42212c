"""Go programs, with and without DWARF: their source lines, and profile-guided builds."""

import random
import re

import pytest

from harness.elf import code_segment, tool
from harness.offsets import PID, write_recording
from harness.viewers import Pprof, go

MAIN = """package main

import "example/work"

func main() {
    println(work.Run(20_000_000))
}
"""

# mix and spare are too large to be inlined, unless a profile shows them hot. step always is.
BODY = "".join(f"\tx = x*{2 * i + 3} ^ x>>{i + 1}\n" for i in range(16))
WORK = f"""package work

func mix(x uint64) uint64 {{
    if x == 0 {{
        println() // A leaf without a frame would hide its caller from the frame pointers.
    }}
{BODY}    return x
}}

func spare(x uint64) uint64 {{
{BODY}    return x + 1
}}

func step(x uint64) uint64 {{
    return mix(x) + 1
}}

//go:noinline
func Run(count int) uint64 {{
    x := spare(1)
    for i := 0; i < count; i++ {{
        x = step(x)
    }}
    return x
}}
"""
LINKS = {"dwarf": "", "symbols": "-w", "stripped": "-s -w"}


@pytest.fixture(scope="module")
def project(module_lab):
    directory = module_lab.new_directory("example")
    (directory / "work").mkdir()
    (directory / "go.mod").write_text("module example\n\ngo 1.24\n")
    (directory / "main.go").write_text(MAIN)
    (directory / "work/work.go").write_text(WORK)
    for name, flags in LINKS.items():
        go("build", f"-ldflags={flags}", "-o", name, cwd=directory)
    return directory


def inlined_calls(project, *flags):
    """Of the package alone, which spares compiling the runtime again."""
    text = go("build", *flags, "-gcflags=-m", "./work", cwd=project)
    return set(re.findall(r"inlining call to (\w+)", text))


@pytest.mark.parametrize("link", LINKS)
def test_a_profile_guides_the_compiler(project, collector, agent, tmp_path, link):
    agent.record("-F", 2000, "-e", "cpu-clock:u", to=collector, command=[project / link])
    profile = collector.download(tmp_path / "default.pgo", "export/pprof")
    assert inlined_calls(project) == {"step"}
    assert inlined_calls(project, f"-pgo={profile}") == {"step", "mix"}


def test_lines_without_dwarf_are_those_of_llvm_with_it(project, lab, collector, tmp_path):
    offset, address, size = code_segment(project / "dwarf")
    assert all(code_segment(project / link)[:2] == (offset, address) for link in LINKS)
    # objdump gives the starts of instructions. Padding and assembly have no DWARF scopes.
    code = tool("objdump", "-d", "--no-show-raw-insn", project / "dwarf")
    starts = [int(found, 16) for function in code.split("\n\n")
              if re.match(r"\w+ <(runtime\.\(\*m|example)", function)
              for found in re.findall(r"^ +(\w+):\t(?!int3)", function, re.M)]
    addresses = random.Random(1).sample(starts, 1500)
    text = tool("llvm-addr2line-14", "-afi", "-e", project / "dwarf", *map(hex, addresses))
    expected = [[(function, file, int(line)) for function, file, line
                 in re.findall(r"(.*)\n(.*):(\d+).*\n", frames)]
                for frames in re.split(r"^0x\w+\n", text, flags=re.M)[1:]]
    assert sum(len(frames) > 2 for frames in expected) > 50

    start_lines = {}
    for link in LINKS:
        recording = write_recording(tmp_path / f"{link}.data", project / link,
                                    [at - address + offset for at in addresses])
        lab.agent(link).import_file(recording, to=collector)
        profile = Pprof(collector.download(tmp_path / link, "export/pprof", host=link, by="tid"))
        found = {int(s.labels["tid"]) - PID - 1: s.locations[0] for s in profile.samples}
        for i, frames in enumerate(expected):
            assert [(line.function, line.file, line.line) for line in found[i]] == frames, link
        start_lines[link] = {(line.function, line.start_line)
                             for lines in found.values() for line in lines}
    assert start_lines["dwarf"] == start_lines["symbols"] == start_lines["stripped"]
