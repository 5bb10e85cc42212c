"""Inlined frames and source lines, against addr2line and stock perf, and how DWARF gets there."""

import os
import re
import struct
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from harness import machine, wait_until
from harness.downloads import Download
from harness.elf import (build_c, build_go, build_id, code_segment, functions, split_debug, tool)
from harness.offsets import PID, start_debuginfod, write_recording

# main calls work, which has middle inlined, which has innermost inlined and calls leaf.
NESTED = r"""#include <time.h>
static volatile long sink;
__attribute__((noipa)) static void leaf(void) { for (int i = 0; i < 20000; i++) sink++; }
static inline __attribute__((always_inline)) void innermost(int rounds)
{
    for (int i = 0; i < rounds; i++) sink += i;
}
static inline __attribute__((always_inline)) void middle(int rounds)
{
    innermost(rounds);
    leaf();
}
__attribute__((noipa)) void work(int rounds)
{
    middle(rounds);
    sink++;
}
int main(void)
{
    while (clock() < 300000) work(20000);
}
"""
UNKNOWN = "[unknown]"


def offsets_in(binary, names=None, most=600):
    offsets = [offset for start, end, name in functions(binary)
               if names is None or re.fullmatch(names, name) for offset in range(start, end)]
    return sorted(set(offsets))[::len(offsets) // most + 1]


def addr2line(binary, offsets, program="addr2line", layout=None):
    """For each offset, its (function, FILE:LINE) from the innermost outwards."""
    offset, address, _ = code_segment(layout or binary)
    text = tool(machine.require_program(program), "-aif", "-e", binary,
                *(hex(each - offset + address) for each in offsets))
    chains = []
    for block in re.split(r"^0x\w+\n", text, flags=re.MULTILINE)[1:]:
        names, places = block.splitlines()[::2], block.splitlines()[1::2]
        names = tool("c++filt", "-pi", *names).splitlines() if "_Z" in block else names
        places = [re.sub(r" \(discriminator \d+\)", "", place) for place in places]
        chains.append([(name, UNKNOWN if re.search(r"^\?\?|:\?$", place)
                        else os.path.normpath(place)) for name, place in zip(names, places)])
    return chains


def send(lab, collector, binary, offsets):
    recording = write_recording(lab.new_directory("import") / "perf.data", binary, offsets)
    lab.agent("alpha").import_file(recording, to=collector)


def stacks(collector, **query):
    found = Counter()
    for line in collector.get("export/folded", **query).text.splitlines():
        stack, _, count = line.rpartition(" ")
        found[tuple(stack.split(";")[1:])] += int(count)
    return found


def symbols(collector, **query):
    return {row["symbol"] for row in collector.report(by="symbol", inline=1, **query)["rows"]}


def assert_reads_as(collector, chains):
    """The outermost function's name is not compared: ours is the symbol table's."""
    outer = {row["tid"]: row for row in collector.report(by="tid,symbol,srcline")["rows"]}
    report = collector.report(by="tid,symbol,srcline", inline=1)
    found = defaultdict(set)
    for row in report["rows"]:
        found[row["tid"]].add((row["symbol"], row["srcline"]))
    named = {tid: [*chain[:-1], (outer[tid]["symbol"], chain[-1][1])]
             for tid, chain in enumerate(chains, PID + 1)}
    assert any(len(chain) > 1 for chain in chains) and "warnings" not in report
    assert {tid: (found[tid], chain) for tid, chain in named.items()
            if found[tid] != set(chain) or outer[tid]["srcline"] != chain[0][1]} == {}
    assert stacks(collector, inline=1) == Counter(
        tuple(name for name, _ in reversed(chain)) for chain in named.values())


def nested(lab, *flags, name="program"):
    binary = build_c(lab.directory / name, NESTED, "-O2", "-g", *flags)
    offsets = offsets_in(binary, "work|leaf|main")
    return binary, offsets, addr2line(binary, offsets)


@pytest.mark.parametrize("flags", [
    "-pie", "-no-pie -gdwarf-4", "-gz -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
    "-gz=zlib-gnu -g1", "-flto", "-Wl,--compress-debug-sections=zstd"])
def test_c_as_addr2line_reads_it(lab, collector, flags):
    if "lld" in flags:
        machine.require_program("ld.lld")
    binary, offsets, chains = nested(lab, *flags.split())
    if "lto" in flags:  # binutils 2.40 takes the wrong file there
        chains = addr2line(binary, offsets, "llvm-addr2line-14")
    send(lab, collector, binary, offsets)
    assert_reads_as(collector, chains)


def test_cpp_templates_in_two_units(lab, collector):
    head = "#include <algorithm>\n"
    (lab.directory / "a.cc").write_text(head + "void order(int *a) { std::sort(a, a + 99); }\n")
    (lab.directory / "b.cc").write_text(
        head + "int all[99];\nint main() { std::sort(all, all + 99); }\n")
    binary = lab.directory / "program"
    tool(machine.require_program("g++"), "-O1", "-g", "-Wl,--build-id", "-o", binary,
         lab.directory / "a.cc", lab.directory / "b.cc")
    offsets = offsets_in(binary, "_Z.*|main", 200)
    send(lab, collector, binary, offsets)
    assert_reads_as(collector, addr2line(binary, offsets, "llvm-addr2line-14"))
    assert "std::sort<int*>" in symbols(collector)


def test_go(lab, collector):
    binary = build_go(lab.directory / "program", "-ldflags=-B 0x0123456789abcdef")
    offsets = offsets_in(binary, r"(main|fmt)\.\w+")
    send(lab, collector, binary, offsets)
    assert_reads_as(collector, addr2line(binary, offsets, "llvm-addr2line-14"))


def test_debians_debug_package_for_libc(lab, collector):
    libc = Path(tool("gcc", "-print-file-name=libc.so.6").strip()).resolve()
    identity = build_id(libc)
    debug = Path(f"/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug")
    if not debug.exists():
        pytest.skip("needs libc6-dbg")
    offsets = offsets_in(libc, r"(malloc|free|realloc|qsort_r|getaddrinfo|regexec|glob)@.*")
    chains = addr2line(debug, offsets, "llvm-addr2line-14", layout=libc)
    send(lab, collector, libc, offsets)
    # LLVM puts a relative compilation directory before the path twice.
    assert_reads_as(collector, [[(name, re.sub(r"^(\w+/)\1", r"\1", place))
                                 for name, place in chain] for chain in chains])


def test_discarded_code_lends_no_lines(lab, collector):
    unused = "void unused(void) {\n" + "sink++;\n" * 1000 + "}\n"
    binary = build_c(lab.directory / "program", NESTED + unused, "-g", "-ffunction-sections",
                     "-Wl,--gc-sections")
    send(lab, collector, binary, offsets_in(binary, "work"))
    lines = {row["srcline"].partition(":")[2] for row in collector.report(by="srcline")["rows"]}
    # The rows of unused() start at address 0 and cover work(), so none of the rows there is used.
    assert lines == {""}
    assert symbols(collector) == {"work", "middle", "innermost"}


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_a_recording_here_and_in_stock_perf(lab, collector, agent, flag):
    binary, _, _ = nested(lab, flag, "-fno-omit-frame-pointer", "-O0")
    source = binary.with_suffix(".c")
    agent.record("-e", "cpu-clock:u", "-F", 999, to=collector, command=[binary])
    binary.unlink()

    ours = Counter()
    for stack, count in stacks(collector, inline=1, focus="^(innermost|leaf)$").items():
        ours[stack[stack.index("main"):]] += count
    # A sample in a prologue lacks its caller.
    assert {stack for stack, _ in ours.most_common(2)} == {
        ("main", "work", "middle", "innermost"), ("main", "work", "middle", "leaf")}
    assert "middle" not in collector.get("export/folded").text
    assert collector.report(focus="^innermost$")["samples"] == sum(
        count for stack, count in ours.items() if "innermost" in stack)
    rows = {(row["symbol"], row["srcline"]): row
            for row in collector.report(by="symbol,srcline", inline=1)["rows"]}
    assert rows["middle", f"{source}:11"]["total"] > 0 == rows["middle", f"{source}:10"]["self"]
    assert collector.report(by="srcfile")["rows"][0]["srcfile"] == str(source)
    assert f"{source}:6\n" in collector.get("report", by="srcline", format="text").text

    download = Download(lab, collector)
    lines = download.perf.samples_by(download.file, "srcline")
    assert {line: lines[f"program.c:{line}"] for line in (3, 6)} == {
        line: rows[name, f"{source}:{line}"]["samples"]
        for name, line in (("leaf", 3), ("innermost", 6))}
    assert b".debug_info" in download.tar.read_bytes()
    assert b".debug_info" not in collector.get("export/symbols.tar", dwarf=0).body


def with_dwz(lab):
    """A stripped program, and its debug file and dwz file as a Debian package would have them."""
    binary, offsets, chains = nested(lab)
    twin = build_c(lab.directory / "twin", NESTED + "int other;\n", "-O2", "-g")
    shared = lab.directory / "shared.dwz"
    tool(machine.require_program("dwz"), "-m", shared, "-M", shared, binary, twin)
    debug = split_debug(binary, link=True)
    assert b"innermost" not in debug.read_bytes()
    return binary, offsets, chains, debug, shared


def test_debug_file_installed_later_and_its_dwz_file(lab, collector, agent):
    binary, offsets, chains, debug, shared = with_dwz(lab)
    away = debug.rename(lab.directory / "away")
    send(lab, collector, binary, offsets)
    assert {row["srcline"] for row in collector.report(by="srcline")["rows"]} == {UNKNOWN}
    away.rename(debug)
    agent.record("-e", "task-clock:u", "-F", 999, to=collector, command=[binary])
    assert_reads_as(collector, chains)
    assert not collector.post(f"symbols/{build_id(binary)}/offer").json()["wants_dwarf"]

    for file in (binary, debug, shared):
        file.unlink()
    download = Download(lab, collector, event="task-clock:u")
    assert "program.c:6" in download.perf.samples_by(download.file, "srcline")
    [archived] = download.perf.buildid_dir.glob("**/program/*/debug")
    inlined = [(offset, chain) for offset, chain in zip(offsets, chains) if len(chain) > 1]
    assert addr2line(archived, [offset for offset, _ in inlined]) == [each for _, each in inlined]


def test_upload_from_ci(lab, collector):
    binary, offsets, chains, debug, shared = with_dwz(lab)
    route, own, supplement = f"symbols/{build_id(binary)}", debug.read_bytes(), shared.read_bytes()
    debug.unlink()
    send(lab, collector, binary, offsets)
    collector.put(route, supplement, status=400)
    assert collector.put(route, own, status=200).json()["stored"]
    # The dwz file lies at the path that the debug file names, but the collector does not look.
    assert "innermost" not in symbols(collector)
    [warning] = collector.report(by="symbol", inline=1)["warnings"]
    assert build_id(shared) in warning and "program" in warning
    assert collector.put(route, supplement, status=200).json()["stored"]
    assert_reads_as(collector, chains)


def test_debuginfod_is_asked_for_lines_of_a_module_with_names(lab):
    binary, offsets, chains, debug, shared = with_dwz(lab)
    served = lab.new_directory("served")
    files = [file.rename(served / file.name) for file in (debug, shared)]
    collector = lab.collector("--debuginfod", start_debuginfod(lab, served, *files))
    tool("objcopy", "--strip-debug", files[0], lab.directory / "names")
    collector.put(f"symbols/{build_id(binary)}", (lab.directory / "names").read_bytes(), status=200)
    send(lab, collector, binary, offsets)
    wait_until(lambda: "innermost" in symbols(collector), "inlined names")
    assert_reads_as(collector, chains)


def split_program(lab, compiler, *flags):
    """Of three units, with chains from the same code built without -gsplit-dwarf."""
    methods = ("struct Cart { volatile int n; void add(int k) { while (k--) n += k; } };\n"
               "template <int N> __attribute__((noinline)) void fill(Cart &c) { c.add(c.n * N); }\n"
               "void order(Cart &c) { fill<2>(c); c.add(c.n); fill<3>(c); }\n")
    # In a unit with one section of code, ranges count from the unit's start.
    rare = ("volatile int sunk;\n"
            "static void step(int n) { if (__builtin_expect(n > 9, 0)) sunk *= n; sunk++; }\n"
            "void steps(int n) { for (int i = 0; i < n; i++) step(sunk); }\n")
    sources = {"nested.c": NESTED.replace("noipa", "noinline"), "cart.cc": methods, "rare.c": rare}
    for name, text in sources.items():
        (lab.directory / name).write_text(text)
    for output, split in (("whole", []), ("program", ["-gsplit-dwarf"])):
        for words in (["-c", *sources], ["-o", output, "nested.o", "cart.o", "rare.o"]):
            lab.processes.run([machine.require_program(compiler), "-O2", "-g", "-Wl,--build-id",
                               *flags, *split, *words], cwd=lab.directory)
    whole, binary = lab.directory / "whole", lab.directory / "program"
    assert functions(whole) == functions(binary) and len(list(lab.directory.glob("*.dwo"))) == 3
    offsets = offsets_in(binary, "work|main|steps|_Z.*", 300)
    return binary, offsets, addr2line(whole, offsets, "llvm-addr2line-14")


def pack(binary, program="llvm-dwp-14"):
    package = binary.with_suffix(".dwp")
    files = list(binary.parent.glob("*.dwo"))
    tool(machine.require_program(program), "-o", package, *files)
    for file in files:
        file.unlink()
    return package


@pytest.mark.parametrize("compiler, flags, packer", [
    ("gcc", "-fdebug-types-section", None), ("gcc", "-gdwarf-4 -gz", None),
    ("gcc", "-gdwarf-4", "dwp"), ("gcc", "-gdwarf64", None),
    ("clang", "-gdwarf-5", "llvm-dwp-14"), ("clang", "-gdwarf-4", None)])
def test_split_dwarf(lab, collector, compiler, flags, packer):
    binary, offsets, chains = split_program(lab, compiler, *flags.split())
    if packer:
        pack(binary, packer)
    send(lab, collector, binary, offsets)
    assert_reads_as(collector, chains)
    assert {"innermost", "step"} <= symbols(collector)


def test_split_dwarf_of_a_stripped_program_in_zstd(lab, collector):
    binary, offsets, chains = split_program(lab, "gcc")
    for file in (binary, *lab.directory.glob("*.dwo")):
        tool("objcopy", "--compress-debug-sections=zstd", file)
    split_debug(binary, link=True)
    send(lab, collector, binary, offsets)
    assert_reads_as(collector, chains)


def test_package_from_ci(lab, collector):
    binary, offsets, chains = split_program(lab, "clang")
    package, route = pack(binary).read_bytes(), f"symbols/{build_id(binary)}"
    assert "first" in collector.put(route, package, status=400).error

    # Another build's files lie where this one's did.
    (lab.directory / "nested.c").write_text(NESTED.replace("innermost", "stale"))
    lab.processes.run(["clang", "-w", "-O2", "-g", "-gsplit-dwarf", "-c", "nested.c"],
                      cwd=lab.directory)
    stale = (lab.directory / "nested.dwo").read_bytes()
    stale_package = pack(binary).read_bytes()
    (lab.directory / "nested.dwo").write_bytes(stale)
    send(lab, collector, binary, offsets)
    assert not {"innermost", "stale"} & symbols(collector)
    [warning] = collector.report(by="symbol", inline=1)["warnings"]
    assert "3 units" in warning and ".dwp" in warning

    assert "none of" in collector.put(route, stale_package, status=400).error
    assert collector.put(route, package, status=200).json()["stored"]
    assert_reads_as(collector, chains)


def endless_lines():
    """A DWARF 4 line program of 8 million rows, one byte each."""
    header = bytes([1, 1, 1, 0, 1, 1]) + b"\0" + b"a.c\0\0\0\0" + b"\0"
    body = struct.pack("<HI", 4, len(header)) + header + bytes([2]) * (8 << 20)
    return struct.pack("<I", len(body)) + body


@pytest.mark.parametrize("section, content, cause", [
    (".debug_line", endless_lines, "--memory"),
    (".debug_str", lambda: bytes(20 << 20), "unpacks to 20 MiB"),
    (".debug_info", lambda: b"\xff" * 7, "libdw")])
def test_bad_dwarf_costs_only_its_own_lines(lab, section, content, cause):
    collector = lab.collector("--memory", "16M")
    good, offsets, _ = nested(lab, name="good")
    bad, _, _ = nested(lab, "-gdwarf-4", name="bad")
    (lab.directory / "section").write_bytes(content())
    tool("objcopy", "--update-section", f"{section}={lab.directory}/section", bad)
    tool("objcopy", "--compress-debug-sections", bad)
    for binary in (good, bad):
        send(lab, collector, binary, offsets)
    report = collector.report(by="dso,symbol", inline=1)
    found = {(row["dso"], row["symbol"]) for row in report["rows"]}
    assert {("good", "innermost"), ("bad", "work")} <= found
    [warning] = report["warnings"]
    assert warning.startswith("bad has no ") and cause in warning
    lines = collector.report(by="dso,srcline")["rows"]
    assert {row["srcline"] for row in lines if row["dso"] == "bad"} == {UNKNOWN}


def test_inline_takes_only_a_truth_value(collector):
    assert "inline" in collector.get("report", inline="2", status=400).error
