"""Function names, address by address, against stock perf and readelf.

Each test imports a made-up recording with one sample at chosen offsets of a real binary.
"""

import re
from pathlib import Path

import pytest

from harness import free_port, machine, wait_until
from harness.elf import (SPIN, add_minidebuginfo, build_c, build_go, build_id, code_offsets,
                         functions, split_debug, tool)
from harness.offsets import PID, debuginfod_find, start_debuginfod, write_recording

LIBRARIES = Path("/usr/lib") / f"{tool('uname', '-m').strip()}-linux-gnu"


class Namer:
    """Names for offsets in a binary, with None where there is no name."""

    def __init__(self, lab, collector, agent):
        self.lab, self.collector, self.agent = lab, collector, agent

    def load(self, binary, offsets):
        self.offsets = list(offsets)
        self.recording = write_recording(self.lab.directory / "perf.data", binary, self.offsets)
        return self

    def send(self):
        self.agent.import_file(self.recording, to=self.collector)
        return self

    def collect(self, pairs):
        names = {self.offsets[int(tid) - PID - 1]: name for tid, name in pairs}
        assert len(names) == len(set(self.offsets))
        return {offset: None if re.search(r"^\[unknown\]$|\b0x[0-9a-f]+$", name) else name
                for offset, name in names.items()}

    def ours(self):
        rows = self.collector.report(by="tid,symbol")["rows"]
        return self.collect((row["tid"], row["symbol"]) for row in rows)

    def perfs(self):
        text = self.lab.perf().read("script", self.recording, "-F", "tid,ip,sym").stdout
        return self.collect(re.findall(r"^ *(\d+) +[0-9a-f]+ (.*)$", text, re.MULTILINE))


@pytest.fixture
def namer(lab, collector, agent):
    return Namer(lab, collector, agent)


def edges(binary, most=1500):
    """Offset -> names, for the first and the last byte of functions."""
    found = {}
    for start, end, name in functions(binary):
        for offset in (start, end - 1):
            found.setdefault(offset, set()).add(name)
    return dict(sorted(found.items())[::len(found) // most + 1])


def assert_named_as_readelf(ours, expected):
    assert expected
    assert {offset: (ours[offset], names) for offset, names in expected.items()
            if ours[offset] not in names} == {}


@pytest.mark.parametrize("flags", [
    "-pie", "-no-pie", "-static", "-static-pie", "-pie -fuse-ld=lld", "-no-pie -fuse-ld=lld",
    "-pie -fuse-ld=gold", "-pie -Wl,-z,noseparate-code", "-pie -Wl,--build-id=md5"])
def test_every_way_of_linking(namer, lab, flags):
    if "-fuse-ld=" in flags:
        machine.require_program("ld." + flags.split("=")[1])
    binary = build_c(lab.directory / "program", SPIN, *flags.split())
    expected = edges(binary)
    ours = namer.load(binary, expected).send().ours()
    assert_named_as_readelf(ours, expected)
    assert ours == namer.perfs()


@pytest.mark.parametrize("library", ["libc.so.6", "libstdc++.so.6"])
def test_system_libraries_read_as_in_perf(namer, library):
    binary = (LIBRARIES / library).resolve()
    ours = namer.load(binary, edges(binary, 4000)).send().ours()
    assert None not in ours.values()
    assert ours == namer.perfs()


def test_no_name_between_the_functions_of_a_stripped_library(namer, lab):
    source = ("int first(void) { return 1; }\n"
              "__attribute__((used)) static int unexported(void) { return 2; }\n"
              '__asm__(".globl unsized; .type unsized, %function; unsized: nop");\n'
              "__attribute__((used)) static int also_unexported(void) { return 3; }\n")
    binary = build_c(lab.directory / "library.so", source, "-shared", "-fno-toplevel-reorder")
    starts = {name: start for start, _, name in functions(binary)}
    tool("strip", binary)
    assert namer.load(binary, starts.values()).send().ours() == {
        starts["first"]: "first", starts["unexported"]: None, starts["also_unexported"]: None}


def test_cpp_is_demangled(namer, lab):
    source = lab.directory / "program.cc"
    source.write_text("#include <map>\n#include <string>\n"
                      "namespace shop { template <class T> struct Cart {\n"
                      "  Cart() {} int operator()(T) { return 1; } }; }\n"
                      "int main() { std::map<std::string, int> m; m[\"a\"] = 1;\n"
                      "  return [] { return shop::Cart<long>()(1); }(); }\n")
    binary = lab.directory / "program"
    tool(machine.require_program("g++"), "-Wl,--build-id", "-o", binary, source)
    ours = namer.load(binary, edges(binary)).send().ours()
    assert "shop::Cart<long>::operator()" in ours.values()
    assert ours == namer.perfs()


@pytest.mark.parametrize("flags", [[], ["-C", "symbol-mangling-version=v0"]])
def test_rust_is_demangled(namer, lab, flags):
    source = lab.directory / "demo.rs"
    source.write_text("mod shop { #[inline(never)] pub fn total() -> i32 { 0 } }\n"
                      "fn main() { std::process::exit(shop::total()) }\n")
    binary = lab.directory / "demo"
    tool(machine.require_program("rustc"), *flags, "-o", binary, source)
    ours = namer.load(binary, edges(binary)).send().ours()
    assert "demo::shop::total" in ours.values()
    assert [name for name in ours.values() if re.match("_ZN|_R", name)] == []


def test_stripped_go(namer, lab):
    binary = build_go(lab.directory / "program", "-ldflags=-B 0x0123456789abcdef")
    # The runtime's own table leaves the calling convention out, and marks no section bounds.
    expected = {offset: {name.removesuffix(".abi0") for name in names}
                for offset, names in edges(binary, 10000).items()
                if all(name.startswith(("main.", "fmt.", "os.")) and "[" not in name
                       for name in names)}
    tool("strip", binary)
    assert {"main.spin"} in expected.values()
    assert_named_as_readelf(namer.load(binary, expected).send().ours(), expected)


def test_minidebuginfo(namer, lab):
    binary = build_c(lab.directory / "program", SPIN)
    expected = edges(binary)
    add_minidebuginfo(binary)
    assert_named_as_readelf(namer.load(binary, expected).send().ours(), expected)


@pytest.mark.parametrize("place", [".", ".debug"])
def test_debug_link(namer, lab, place):
    binary = build_c(lab.directory / "program", SPIN, "-g")
    expected = edges(binary)
    debug = split_debug(binary, link=True)
    (lab.directory / place).mkdir(exist_ok=True)
    debug.rename(lab.directory / place / debug.name)
    assert_named_as_readelf(namer.load(binary, expected).send().ours(), expected)


def test_debug_file_of_another_build_is_passed_over(namer, lab):
    binary = build_c(lab.directory / "program", SPIN)
    offsets = edges(binary)
    other = split_debug(build_c(lab.directory / "other", SPIN, "-DNAME=other_work"))
    other.rename(split_debug(binary, link=True))
    assert set(namer.load(binary, offsets).send().ours().values()) == {None}


def test_import_reads_only_the_recorded_build(namer, lab):
    binary = build_c(lab.directory / "program", SPIN)
    namer.load(binary, code_offsets(binary)[::16])
    build_c(binary, SPIN, "-DNAME=other_work")
    assert set(namer.send().ours().values()) == {None}


def test_import_finds_a_binary_in_perfs_cache(namer, lab):
    binary = build_c(lab.directory / "program", SPIN)
    expected = edges(binary)
    namer.load(binary, expected)
    perf = lab.perf()
    perf.run("buildid-cache", "--add", binary)
    binary.unlink()
    namer.agent.options["env"] = {"HOME": perf.home}
    assert_named_as_readelf(namer.send().ours(), expected)


@pytest.mark.parametrize("order, flags", [
    ("debug file last", "-pie"), ("debug file first", "-pie"), ("debug file alone", "-pie"),
    ("debug file alone", "-no-pie"), ("debug file alone", "-pie -fuse-ld=lld")])
def test_uploaded_debug_file_names_old_samples(namer, lab, collector, flags, order):
    if "lld" in flags:
        machine.require_program("ld.lld")
    # Enough data before the code that objcopy changes the code's offset.
    padding = "".join(f"int padding_{n};\n" for n in range(400))
    binary = build_c(lab.directory / "program", SPIN + padding, "-g", "-rdynamic", *flags.split())
    expected = {offset: names for offset, names in edges(binary).items() if "own_work" in names}
    debug, route = split_debug(binary).read_bytes(), f"symbols/{build_id(binary)}"
    namer.load(binary, expected)
    if order == "debug file alone":
        binary.unlink()
    if order != "debug file first":
        assert set(namer.send().ours().values()) == {None}
    assert collector.put(route, debug, status=200).json()["stored"]
    assert_named_as_readelf(namer.send().ours(), expected)
    assert collector.post(route + "/offer").json()["wanted"] == (order == "debug file alone")


def test_stored_names_cannot_be_replaced(namer, lab, collector):
    same_id = "-Wl,--build-id=0x" + "5a" * 20
    binary = build_c(lab.directory / "program", SPIN, same_id)
    expected = edges(binary)
    namer.load(binary, expected).send()
    for flags, stored in (([], False), (["-g"], True), (["-g"], False)):
        forged = build_c(lab.directory / "forged", SPIN, same_id, "-DNAME=forged_work", *flags)
        answer = collector.put("symbols/" + "5A" * 20, forged.read_bytes(), status=200)
        assert answer.json() == {"module": "5a" * 20, "stored": stored}
        assert_named_as_readelf(namer.ours(), expected)
    collector.restart()
    assert_named_as_readelf(namer.ours(), expected)


def test_symbol_file_holds_no_code_or_data(namer, lab, collector):
    binary = build_c(lab.directory / "program", SPIN + 'const char key[] = "a secret key";', "-g")
    start, end, _ = next(entry for entry in functions(binary) if entry[2] == "own_work")
    namer.load(binary, [start]).send()
    stored = lab.directory / "stored"
    [kept] = collector.objects("symbols")
    stored.write_bytes(kept.read_bytes())
    assert b"a secret key" not in stored.read_bytes()
    assert binary.read_bytes()[start:end] not in stored.read_bytes()
    assert functions(stored) == functions(binary)
    assert "program.c" in tool("readelf", "--debug-dump=decodedline", stored)


def test_bad_uploads_are_refused_by_cause(lab, collector):
    binary = build_c(lab.directory / "program", SPIN)
    good, route = binary.read_bytes(), f"symbols/{build_id(binary)}"
    nameless = build_c(lab.directory / "nameless", SPIN, "-Wl,--build-id=none").read_bytes()
    for path, body, cause in [
            (route, b"", "not an ELF file"), (route, b"<html>" * 100, "not an ELF file"),
            (route, good[:len(good) // 2], "cut short"), (route, good[:-1], "cut short"),
            (route, nameless, "no build-id"), ("symbols/abcd", good, build_id(binary)),
            ("symbols/xyz", good, "hexadecimal"), ("symbols/" + "ab" * 21, good, "hexadecimal")]:
        answer = collector.put(path, body)
        assert answer.status // 100 == 4 and cause in answer.error
    assert collector.post(route + "/offer", status=200).json()["wanted"]
    assert not collector.objects("symbols")


def test_damaged_symbol_file_is_named_and_asked_for_again(namer, lab, collector):
    binary = build_c(lab.directory / "program", SPIN)
    expected, route = edges(binary), f"symbols/{build_id(binary)}"
    namer.load(binary, expected).send()
    collector.stop()
    [stored] = collector.objects("symbols")
    stored.write_bytes(stored.read_bytes().replace(b"own_work", b"bad_work"))
    assert stored.name in collector.command("--verify").wait(1).stdout
    answer = collector.start().get("report", status=None, by="symbol")
    assert stored.name in answer.text and "bad_work" not in answer.text
    assert collector.post(route + "/offer").json()["wanted"]
    collector.put(route, binary.read_bytes(), status=200)
    assert_named_as_readelf(namer.ours(), expected)


@pytest.fixture
def debuginfod(lab):
    """elfutils' server, with the debug file of a stripped program: (URL, program, its names)."""
    binary = build_c(lab.directory / "program", SPIN, "-g")
    expected, served = edges(binary), lab.new_directory("served")
    split_debug(binary).rename(served / "program.debug")
    return start_debuginfod(lab, served, binary), binary, expected


def test_debuginfod_is_asked_only_when_configured(lab, agent, debuginfod):
    url, binary, expected = debuginfod
    collector = lab.collector(env={"DEBUGINFOD_URLS": url})
    namer = Namer(lab, collector, agent).load(binary, expected).send()
    assert set(namer.ours().values()) == {None}
    collector.args = ["--debuginfod", f"http://127.0.0.1:{free_port()}", "--debuginfod", url + "/"]
    collector.restart()
    wait_until(lambda: None not in namer.ours().values(), "names")
    assert_named_as_readelf(namer.ours(), expected)


def test_collector_answers_debuginfod(namer, lab, collector):
    binary = build_c(lab.directory / "program", SPIN, "-g")
    whole = binary.read_bytes()
    split_debug(binary).unlink()
    namer.load(binary, code_offsets(binary)[:1]).send()
    for kind in ("debuginfo", "executable"):
        assert not debuginfod_find(lab, collector.url, kind, binary)
    collector.put(f"symbols/{build_id(binary)}", whole, status=200)
    for kind in ("debuginfo", "executable"):
        assert debuginfod_find(lab, collector.url, kind, binary).read_bytes() == whole
    collector.get(f"/buildid/{build_id(binary)}/source/etc/passwd", status=404)
