"""Downloads in AutoFDO, perf2bolt and perf annotate, beside perf's own recordings."""

import re
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, crafted, workload
from harness.downloads import Download
from harness.elf import code_segment, functions, split_debug, tool
from harness.machine import require_program
from harness.programs import CLIENT

pytestmark = pytest.mark.slow

PERF2BOLT = "/usr/lib/llvm-16/bin/perf2bolt"
FLAGS = ("-O2", "-gline-tables-only", "-gdwarf-4", "-Wl,--build-id,--emit-relocs")
FAST = ("-F", 1999)
KINDS = {"pie": ["-pie"], "fixed": ["-no-pie"], "library": ["-shared"],
         "lld": ["-no-pie", "-fuse-ld=lld"]}
SERVER = """
#include <time.h>
volatile unsigned long sum;

__attribute__((noinline)) void checksum(long n)
{
    for (long i = 0; i < n; i++) {
        if (i % 13 == 0)
            sum += i * 7;
        else
            sum ^= i;
    }
}

__attribute__((noinline)) void encode(long n)
{
    for (long i = 0; i < n; i++)
        sum += i;
}

int main(void)
{
    while (clock() < CLOCKS_PER_SEC / 6) {
        checksum(400000);
        encode(200000);
    }
    return 0;
}
"""


def commands(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide" / page).read_text(), re.DOTALL)


def build(lab, kind):
    """The file with the code, and the command that runs it."""
    directory = lab.new_directory(kind)
    (source := directory / "server.c").write_text(SERVER)
    binary = directory / f"server-{kind}"
    tool(require_program("clang"), *FLAGS, "-fPIC", *KINDS[kind], source, "-o", binary)
    if kind != "library":
        return binary, [binary]
    tool("clang", binary, "-o", directory / "launcher")
    return binary, [directory / "launcher"]


def llvm_profile(lab, binary, recording, *flags):
    output = lab.new_directory("profile") / "server.prof"
    lab.processes.run([require_program("create_llvm_prof"), "--use_lbr=false", "--format=text",
                       f"--binary={binary}", f"--profile={recording}", f"--out={output}", *flags])
    return output.read_text()


def gcov_profile(lab, binary, recording, *flags):
    output = lab.new_directory("profile") / "server.gcov"
    lab.processes.run([require_program("create_gcov"), "--use_lbr=false", f"--binary={binary}",
                       f"--profile={recording}", f"--gcov={output}", *flags])
    return lab.processes.run(["dump_gcov", output]).stdout


def bolt_profile(lab, binary, recording):
    """Samples by function and offset."""
    directory = lab.new_directory("profile")
    lab.processes.run([require_program(PERF2BOLT), "-nl", "-p", recording, "-o",
                       directory / "fdata", binary], env={"HOME": directory})
    rows = re.findall(r"^1 (\S+) (\w+) (\d+)$", (directory / "fdata").read_text(), re.MULTILINE)
    return Counter({(name, int(offset, 16)): int(count) for name, offset, count in rows})


def annotation(perf, recording, binary, function):
    """Samples by address and instruction."""
    text = perf.read("annotate", recording, "--stdio", "-n", "-d", binary.name, function).stdout
    found = Counter()
    for count, address, code in re.findall(r"(?m)^ +(\d+) +: +([0-9a-f]+): +(\S.*)", text):
        found[int(address, 16), code] += int(count)
    return found


def offsets(download, binary):
    """The samples in the file, as stock perf finds them."""
    starts = {name: start for start, _, name in functions(binary)}
    script = download.read("script", "-G", "-F", "ip,sym,symoff,dso")
    rows = re.findall(r"(\S+)\+0x(\w+) \((.*)\)", script)
    return Counter(starts[name] + int(offset, 16) for name, offset, path in rows
                   if Path(path) == binary and name in starts)


def assert_autofdo_counts(lab, download, binary):
    """Its profile is the one that it makes of a list of those samples."""
    counts = offsets(download, binary)
    listed = download.file.with_name("samples.txt")
    listed.write_text(f"0\n{len(counts)}\n" + "".join(f"{offset:x}:{count}\n" for offset, count
                                                      in counts.items()) + "0\n")
    for profile in (llvm_profile, gcov_profile):
        made = profile(lab, binary, download.file)
        assert "checksum" in made and "encode" in made
        assert made == profile(lab, binary, listed, "--profiler=text")


@pytest.fixture(scope="module")
def fleet(module_lab):
    """Every kind of file, on a host with the defaults and on one with two events."""
    collector = module_lab.collector()
    built = {kind: build(module_lab, kind) for kind in KINDS}
    script = ["sh", "-c", " & ".join(str(command[0]) for _, command in built.values()) + "; wait"]
    module_lab.agent("a").record(*FAST, to=collector, command=script)
    module_lab.agent("b").record(*FAST, "-e", "cpu-clock,task-clock", to=collector, command=script)
    binaries = {kind: binary for kind, (binary, _) in built.items()}
    return collector, binaries, Download(module_lab, collector)


@pytest.mark.parametrize("kind", KINDS)
def test_every_sample_of_a_fleet_reaches_the_tools(lab, fleet, kind):
    collector, binaries, download = fleet
    binary = binaries[kind]
    truth = Counter()
    for (_, _, dso, name, unit), count in download.api_rows().items():
        if (dso, unit) == (binary.name, "samples"):
            truth[name] += count
    assert min(truth["checksum"], truth["encode"]) > 10

    # AutoFDO 0.19 finds nothing in lld's layout, in perf's own recordings either.
    if kind != "lld":
        assert_autofdo_counts(lab, download, binary)
    flat = collector.download(lab.directory / "flat.data", stacks=0)
    bolt = bolt_profile(lab, binary, flat)
    for function in ("checksum", "encode"):
        assert sum(n for (name, _), n in bolt.items() if name == function) == truth[function]

    one_event = Download(lab, collector, event="cpu-clock", dwarf=0)
    offset, address, _ = code_segment(binary)
    [(start, end)] = {(start, end) for start, end, name in functions(binary) if name == "encode"}
    annotated = +annotation(one_event.perf, one_event.file, binary, "encode")
    assert {at - address + offset: count for (at, _), count in annotated.items()} == \
        {at: count for at, count in offsets(one_event, binary).items() if start <= at < end} != {}


def blank_bpf_records(recording):
    """perf 6.1 describes every BPF program on the machine, and AutoFDO stops at the first."""
    ksymbol, bpf_event, finished_init = 17, 18, 82
    data = bytearray(recording.read_bytes())
    at, size = struct.unpack_from("<QQ", data, 40)
    end = at + size
    while at < end:
        kind, _, size = struct.unpack_from("<IHH", data, at)
        if kind in (ksymbol, bpf_event):
            struct.pack_into("<I", data, at, finished_init)
        at += size
    recording.write_bytes(data)


@pytest.mark.parametrize("kind", ["pie", "fixed", "library"])
def test_the_tools_make_the_same_of_an_import_as_of_its_original(lab, collector, agent, perf, kind):
    binary, command = build(lab, kind)
    original = perf.record(lab.directory / "own.data", "-e", "cpu-clock", *FAST, command=command)
    agent.import_file(original, to=collector)
    blank_bpf_records(original)
    download = Download(lab, collector)
    for profile in (llvm_profile, gcov_profile, bolt_profile):
        made = profile(lab, binary, download.file)
        assert "checksum" in str(made) and made == profile(lab, binary, original)
    annotated = annotation(download.perf, download.file, binary, "checksum")
    assert annotated.total() and annotated == annotation(perf, original, binary, "checksum")


def test_names_hold_with_the_binary_its_debug_file_or_neither(lab, collector, agent):
    binary, command = build(lab, "fixed")
    debug = split_debug(binary, link=True)
    agent.record(*FAST, to=collector, command=command)
    download = Download(lab, collector)
    samples = collector.samples_by("symbol")["checksum"]
    for file in (debug, binary):
        assert annotation(download.perf, download.file, binary, "checksum").total() == samples
        assert download.perf.samples_by(download.file)["checksum"] == samples
        file.rename(file.with_name(f"{file.name}.away"))
    assert download.perf.samples_by(download.file)["checksum"] == samples

    elsewhere = lab.new_directory("elsewhere")
    binary.with_name(f"{binary.name}.away").rename(elsewhere / "server")
    (elsewhere / "symbols").symlink_to(download.perf.buildid_dir)
    [copy] = [block for block in commands("downloads.md") if "cp server" in block]
    lab.processes.run(["bash", "-ec", copy], cwd=elsewhere)
    assert annotation(download.perf, download.file, binary, "checksum").total() == samples


def test_annotate_finds_the_code_of_a_file_whose_offsets_are_moved(lab, collector):
    binaries = []
    for name in ("checksum", "renamed"):
        binary = lab.new_directory(name) / "server"
        (source := binary.with_suffix(".c")).write_text(SERVER.replace("checksum", name))
        tool(require_program("clang"), *FLAGS, source, "-o", binary)
        lab.agent(name).record(*FAST, to=collector, command=[binary])
        binaries.append(binary)
    download = Download(lab, collector)
    assert re.search(r"@ 0x\w{13,} .*/server$", download.read("script", "--show-mmap-events"),
                     re.MULTILINE)
    for binary, name in zip(binaries, ("checksum", "renamed")):
        assert annotation(download.perf, download.file, binary, name).total() == \
            collector.samples_by("symbol")[name]


def test_jit_code_in_another_process_does_not_stop_autofdo(lab, collector, agent):
    binary, _ = build(lab, "pie")
    [jit] = workload("jit")
    agent.record(*FAST, to=collector, cwd=lab.new_directory("jit"), command=[
        "sh", "-c", f"{jit} dump load 1 first run 1 30 move 1 2 run 2 30 churn 20 3; {binary}"])
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()
    assert_autofdo_counts(lab, download, binary)


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_stacks_and_cgroups_are_left_out_and_nothing_else(lab, collector, agent, mode):
    fields = crafted.CALLCHAIN | crafted.PERIOD | crafted.WEIGHT | crafted.CGROUP
    recording = crafted.Recording(crafted.Event(fields=fields))
    recording.cgroup(9, "/web.slice")
    recording.mmap(7, 0x400000, "/bin/server", crafted.build_id("server"))
    recording.sample(7, [0x401010, 0x402020], period=5, weight=77, cgroup=9)
    agent.import_file(recording.write(lab.directory / "perf.data"), to=collector)
    for stacks in (0, 1):
        for cgroups in (0, 1):
            download = Download(lab, collector, stacks=stacks, cgroups=cgroups, mode=mode)
            dump = download.read("script", "-D")
            assert "0x401010 period: 5" in dump and "weight: 77" in dump
            assert ("402020" in dump, "/web.slice" in dump) == (stacks, cgroups)


def test_the_way_in_the_manual(lab, collector, agent):
    for program in ("clang", "create_llvm_prof", PERF2BOLT):
        require_program(program)
    directory = lab.new_directory("manual")
    (directory / "server.c").write_text(SERVER)
    first, *rest = [block for block in commands("optimizing.md") if "go build" not in block]

    def run(*blocks):
        return lab.processes.run(["bash", "-ec", "".join(blocks)], cwd=directory, env={
            "PATH": f"{CLIENT.parent}:/usr/bin:/bin", "PERFLEET_COLLECTOR": collector.url,
            "HOME": directory})

    run(first)
    agent.record(*FAST, to=collector, command=[directory / "server"])
    done = run(first, *rest, "./server-fdo && ./server-bolt\n",
               "clang $FLAGS -fprofile-sample-use=server.prof -S -emit-llvm server.c\n")
    assert re.search(r"server.c:1[01]:\d+: remark: Applied [1-9]\d* samples", done.stderr)
    assert re.search(r"BOLT-INFO: [1-9]\d* out of \d+ functions .* non-empty execution profile",
                     done.stdout)
    # The profile has decided the branch: 12 in 13 rounds take the else.
    code = (directory / "server.ll").read_text()
    node = re.search(r"(?s)urem i64 [^\n]*, 13.*?br i1 [^\n]*!prof (!\d+)", code)[1]
    rare, usual = re.search(rf'^{node} = !{{!"branch_weights", i32 (\d+), i32 (\d+)', code,
                            re.MULTILINE).groups()
    assert int(usual) > int(rare)


def test_an_import_finds_the_names_of_an_archive_in_perfs_cache(lab, collector, agent):
    binary, command = build(lab, "fixed")
    agent.record(*FAST, to=collector, command=command)
    download = Download(lab, collector)
    binary.unlink()
    copy = lab.collector()
    lab.agent("copy").import_file(download.file, to=copy, env={"HOME": download.perf.home})
    assert copy.samples_by("symbol")["checksum"] == collector.samples_by("symbol")["checksum"]
