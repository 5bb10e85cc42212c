"""The names of every linker's PLT stubs, against objdump and the linker's own symbols."""

import platform
import re
import struct
from collections import defaultdict
from pathlib import Path

import pytest

from harness import machine
from harness.elf import build_id, code_segment, tool
from harness.offsets import PID, write_recording

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64's binutils")

# Linkers put the stub of a function whose address is taken too into .plt.got.
SOURCE = """
void first(void), second(void), third(void), taken(void), also_taken(void);
void *address(int which) { return which ? taken : also_taken; }
extern __thread int local;
int calls(void) { first(); second(); third(); taken(); also_taken(); return local; }
"""
TARGETS = ["first", "second", "third", "taken", "also_taken"]


def names_at(lab, collector, binary, offsets):
    recording = write_recording(lab.new_directory("import") / "perf.data", binary, offsets)
    lab.agent("alpha").import_file(recording, to=collector)
    return {offsets[row["tid"] - PID - 1]: row["symbol"]
            for row in collector.report(by="tid,symbol")["rows"]}


def decoded_stubs(binary, objdump="objdump"):
    """Offset -> name, for the start of each stub."""
    sections = [f"-j{name}" for name in (".plt", ".plt.sec", ".plt.got", ".iplt")]
    stubs = re.findall(r"^\w+ <(.*@plt)> \(File Offset: (\w+)\):",
                       tool(objdump, "-dF", *sections, binary), re.MULTILINE)
    return {int(offset, 16): name for name, offset in stubs}


def molds_stubs(binary):
    offset, address, _ = code_segment(binary)
    stubs = re.findall(r": (\w+) .* (\w+)\$plt(?:got)?$", tool("readelf", "-sW", binary),
                       re.MULTILINE)
    return {int(value, 16) - address + offset: f"{name}@plt" for value, name in stubs}


def link(lab, target, linker, flags):
    source, binary = lab.directory / "library.c", lab.directory / "library.so"
    source.write_text(SOURCE)
    prefix = "aarch64-linux-gnu-" if target == "aarch64" and linker in ("bfd", "gold") else ""
    tool("clang", f"--target={target}-linux-gnu", "-O1", "-fPIC", "-shared", "-nostdlib",
         f"--ld-path={machine.require_program(f'{prefix}ld.{linker}')}", "-Wl,--build-id",
         *flags.split(), "-o", binary, source)
    return binary


@pytest.mark.parametrize("target, linker, flags", [
    *((target, linker, "") for target in ("x86_64", "i386", "aarch64")
      for linker in ("bfd", "gold", "lld", "mold")),
    ("x86_64", "bfd", "-Wl,-z,now"),
    ("x86_64", "bfd", "-fcf-protection"),
    ("x86_64", "lld", "-fcf-protection"),
    ("i386", "bfd", "-fcf-protection"),
    ("aarch64", "bfd", "-mbranch-protection=standard -Wl,-z,pac-plt")])
def test_stubs(lab, collector, target, linker, flags):
    binary = link(lab, target, linker, flags)
    objdump = machine.require_program("aarch64-linux-gnu-objdump" if target == "aarch64"
                                      else "objdump")
    stubs = molds_stubs(binary) if linker == "mold" else decoded_stubs(binary, objdump)
    stubs = {offset: name for offset, name in stubs.items() if name.removesuffix("@plt") in TARGETS}
    assert len(stubs) == len(TARGETS)
    assert ("cf-protection" in flags) == (".plt.sec" in tool("readelf", "-S", binary))
    tool(machine.require_program("llvm-strip-14"), binary)
    expected = {offset + inside: name for offset, name in stubs.items() for inside in (0, 4)}
    assert names_at(lab, collector, binary, list(expected)) == expected


def test_llds_arm64_stubs_with_branch_protection(lab, collector):
    """objdump takes them for shorter than they are, but the calls show where they lie."""
    binary = link(lab, "aarch64", "lld", "-mbranch-protection=standard")
    listing = tool(machine.require_program("aarch64-linux-gnu-objdump"), "-F",
                   "--disassemble=calls", binary)
    stubs = [int(offset, 16) for offset in re.findall(r"\tbl\t.*\(File Offset: (\w+)\)", listing)]
    assert names_at(lab, collector, binary, stubs) == {
        offset: f"{name}@plt" for offset, name in zip(stubs, TARGETS, strict=True)}


def test_a_binary_from_ci_needs_no_agent(lab, collector):
    binary = link(lab, "x86_64", "bfd", "")
    expected = decoded_stubs(binary)
    assert collector.put(f"symbols/{build_id(binary)}", binary.read_bytes()).json()["stored"]
    assert names_at(lab, collector, binary, list(expected)) == expected


def test_a_stored_file_with_relocations_but_no_code(lab, collector):
    binary = link(lab, "x86_64", "lld", "")
    expected, content = decoded_stubs(binary), bytearray(binary.read_bytes())
    [index] = re.findall(r"\[ *(\d+)\] \.plt ", tool("readelf", "-SW", binary))
    [section_table], nobits = struct.unpack_from("<Q", content, 40), 8
    struct.pack_into("<I", content, section_table + 64 * int(index) + 4, nobits)
    assert collector.put(f"symbols/{build_id(binary)}", bytes(content)).json()["stored"]
    assert expected and names_at(lab, collector, binary, list(expected)) == expected


def test_libcs_stubs_have_the_names_of_their_ifuncs(lab, collector):
    libc = Path(tool("gcc", "-print-file-name=libc.so.6").strip()).resolve()
    exported, ifuncs = tool("readelf", "-W", "--dyn-syms", libc), defaultdict(set)
    for value, name in re.findall(r": (\w+) +\w+ IFUNC .* (\w+)\S*$", exported, re.MULTILINE):
        ifuncs[f"*ABS*+{int(value, 16):#x}@plt"].add(f"{name}@plt")
    expected = {offset: ifuncs[name] if name.startswith("*ABS*") else {name}
                for offset, name in decoded_stubs(libc).items()}
    ours = names_at(lab, collector, libc, [offset for offset in expected if expected[offset]])
    assert {"strlen@plt", "malloc@plt"} <= set(ours.values())
    assert {name: expected[offset] for offset, name in ours.items()
            if name not in expected[offset]} == {}


@pytest.mark.parametrize("flags", [
    "-static", "-static -fuse-ld=lld", "-fuse-ld=lld -Wl,-z,retpolineplt"])
def test_stubs_that_objdump_does_not_name(lab, collector, flags):
    """The one call in main() shows where the stub is."""
    source, binary = lab.directory / "program.c", lab.directory / "program"
    source.write_text("#include <string.h>\nint main(int c, char **v) { return strlen(*v); }\n")
    tool("gcc", "-O1", "-Wl,--build-id", *flags.split(), "-o", binary, source)
    [stub] = re.findall(r"call .*\(File Offset: (\w+)\)",
                        tool("objdump", "-F", "--disassemble=main", binary))
    assert list(names_at(lab, collector, binary, [int(stub, 16)]).values()) == ["strlen@plt"]
