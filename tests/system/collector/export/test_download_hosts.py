"""Hosts that clash in every way still make one perf.data. Their recordings are crafted."""

import random
import re
import struct
import tarfile
from collections import Counter

import pytest

from harness import crafted
from harness.crafted import NOBODY, Event, Recording, build_id
from harness.downloads import Download, exact_rows, put_symbols

pytestmark = pytest.mark.slow

AT = "2030-01-01T00:00:00Z"
CODE, LIBRARY, VDSO = 0x400000, 0x7f0000000000, 0x7fff00000000
TEXT, MODULES = 0xffffffff81000000, 0xffffffffc0000000


class Fleet:
    def __init__(self, lab, *flags):
        self.lab = lab
        self.collector = lab.collector(*flags)

    def module(self, name, count=1):
        """Its functions NAME_0, NAME_1, ... start at offsets 0x1000, 0x2000, ..."""
        functions = {0x1000 * (i + 1): f"{name}_{i}" for i in range(count)}
        put_symbols(self.collector, build_id(name).hex(),
                    crafted.symbol_file(build_id(name), functions))
        return build_id(name)

    def add(self, host, recording, *options):
        file = recording.write(self.lab.new_directory("recording") / "perf.data")
        self.lab.agent(host).import_file(file, "--at", AT, *options, to=self.collector)

    def download(self, **query):
        return Download(self.lab, self.collector, **query)


@pytest.fixture
def fleet(lab):
    return Fleet(lab)


def stacks(download):
    """How often perf shows each "COMM;ROOT;...;LEAF", with ? for a frame without a name."""
    found = Counter()
    for block in download.read("script", "-F", "comm,ip,sym").strip().split("\n\n"):
        comm, *frames = (line.strip() for line in block.splitlines())
        names = [frame.split()[1].replace("[unknown]", "?") for frame in reversed(frames)]
        found[";".join([comm, *names])] += 1
    return found


def service(fleet, name, *events):
    recording = Recording(*events)
    recording.comm(100, "service")
    recording.mmap(100, CODE, "/opt/service", fleet.module(name))
    return recording


def test_equal_pids_paths_and_addresses_keep_their_own_names(fleet):
    for host in "abc":
        recording = service(fleet, f"main_{host}")
        recording.mmap(100, VDSO, "[vdso]", fleet.module(f"vdso_{host}"))
        recording.sample(100, [VDSO + 0x1010, CODE + 0x1010])
        recording.sample(100, [CODE + 0x1010], tid=101)
        recording.sample(0, [CODE + 0x1010])
        fleet.add(host, recording)

    download = fleet.download()
    assert stacks(download) == {"swapper;?": 3} | {
        stack: 1 for host in "abc"
        for stack in (f"service;main_{host}_0;vdso_{host}_0", f":101;main_{host}_0")}
    assert download.rows() == download.api_rows()
    assert sorted({sample.pid for sample in download.perf.script(download.file)}) == \
        [0, 100, 10000100, 20000100]
    assert exact_rows(download.imported()) == exact_rows(fleet.collector)

    tagged = fleet.download(tag="host")
    assert tagged.rows() == tagged.api_rows()
    assert {"swapper@a;?", "swapper@c;?", ":101@b;main_b_0"} <= set(stacks(tagged))

    alone = fleet.download(host="c")
    assert {sample.tid for sample in alone.perf.script(alone.file)} == {0, 100, 101}
    assert {path.parent.name for path in alone.perf.buildid_dir.rglob("debug")} == \
        {build_id("main_c").hex()}


def test_kernels_and_their_modules_keep_their_own_names(fleet):
    hosts = {"a": ("old", 0), "b": ("old", 0x2000000), "c": ("new", 0), "d": ("new", 0x1000)}
    for host, (version, shift) in hosts.items():
        recording = service(fleet, "main")
        recording.kernel(TEXT + shift, fleet.module(f"kernel_{version}", 2))
        recording.mmap(NOBODY, MODULES + shift, "/lib/modules/6.1/snd-hda.ko.xz",
                       fleet.module(f"sound_{version}"))
        recording.mmap(NOBODY, MODULES + shift + 0x10000, "[ext4]", fleet.module(f"ext4_{version}"))
        recording.sample(100, [CODE + 0x1010], [MODULES + shift + 0x1010, TEXT + shift + 0x1010])
        recording.sample(100, [CODE + 0x1010], [MODULES + shift + 0x11010])
        recording.sample(100, [CODE + 0x1010], [TEXT + shift + 0x2010])
        fleet.add(host, recording)
    unmapped = service(fleet, "main")
    unmapped.sample(100, [CODE + 0x1010], [TEXT + 0x1010])
    fleet.add("e", unmapped)

    download = fleet.download(tag="host")
    assert stacks(download) == {"service@e;main_0;?": 1} | {
        f"service@{host};main_0;{stack}": 1 for host, (version, _) in hosts.items()
        for stack in (f"kernel_{version}_0;sound_{version}_0", f"ext4_{version}_0",
                      f"kernel_{version}_1")}
    assert download.rows() == download.api_rows()
    assert set(download.perf.samples_by(download.file, "dso")) >= \
        {"[kernel.kallsyms]", "[snd_hda]", f"[kernel-{build_id('kernel_new').hex()}]"}
    assert exact_rows(fleet.download().imported()) == exact_rows(fleet.collector)

    moved = fleet.download(host=["a", "b"])
    assert moved.perf.samples_by(moved.file, "dso,sym")["[kernel.kallsyms]", "kernel_old_1"] == 2


def test_an_event_has_the_fields_and_periods_of_all_hosts(fleet):
    plain = service(fleet, "a", Event(period=7, fields=0), Event("faults", id=2, config=2))
    plain.sample(100, [CODE + 0x1010])
    plain.sample(100, [CODE + 0x1010], event=1)
    weighed = service(fleet, "b", Event(period=11, fields=crafted.CALLCHAIN | crafted.WEIGHT))
    weighed.sample(100, [CODE + 0x1010, CODE + 0x1020], weight=55)
    branching = service(fleet, "c", Event(period=13, fields=crafted.BRANCHES | crafted.DATA_SRC))
    branching.mmap(100, LIBRARY, "/lib/far.so", fleet.module("far"))
    branching.sample(100, [CODE + 0x1010], branches=[(LIBRARY + 0x1001, CODE + 0x1002)])
    for host, recording in zip("abc", (plain, weighed, branching)):
        fleet.add(host, recording)

    download = fleet.download(event="cpu-clock")
    lines = download.read("script", "-F", "period,weight,ip,sym,brstacksym", "-G").splitlines()
    assert sorted(re.findall(r"^ *(\d+) +(\d+) +401010 (._0)", "\n".join(lines), re.MULTILINE)) == \
        [("11", "55", "b_0"), ("13", "0", "c_0"), ("7", "0", "a_0")]
    assert sum("far_0+0x1/c_0+0x2" in line for line in lines) == 1
    both = fleet.download()
    assert both.read("evlist").split() == ["cpu-clock", "faults"]
    assert both.rows() == both.api_rows()


def test_ids_are_renumbered_only_where_they_clash(fleet):
    for host, id, cpu in ("a", 5, 1), ("b", 5, 2), ("c", 1, 3):
        recording = service(fleet, "main", Event(id=id))
        recording.counter(id, cpu + 10, cpu, 100)
        recording.sample(100, [CODE + 0x1010])
        fleet.add(host, recording)
    entries = re.findall(r"id: (\d+)  idx: (\d+)  cpu: (\d+)  tid: (\d+)",
                         fleet.download().read("script", "-D"))
    assert entries == [("5", "11", "1", "100"), ("2", "12", "2", "100"), ("1", "13", "3", "100")]


def tracepoint(name, config, id, *fields):
    lines = [f"\tfield:int {field};\toffset:{8 + 4 * i};\tsize:4;\tsigned:1;\n"
             for i, field in enumerate(fields)]
    text = ("format:\n\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
            + "".join(lines) + f"\nprint fmt: \"{' '.join(f + '=%d' for f in fields)}\", "
            + ", ".join(f"REC->{field}" for field in fields) + "\n")
    return Event(name, id, 1, crafted.RAW, 2, config, text)


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_tracepoints_are_matched_by_name_whatever_their_ids_and_formats(fleet, mode):
    hosts = {
        "a": [tracepoint("disk:read", 300, 1, "sector"), tracepoint("net:send", 301, 2, "bytes")],
        "b": [tracepoint("net:send", 300, 1, "bytes"),
              tracepoint("disk:read", 7, 2, "dev", "sector")],
        "c": [Event("old:bare", 1, 1, crafted.RAW, 2, 300)],
    }
    for host, events in hosts.items():
        recording = service(fleet, "main", *events)
        for index, event in enumerate(events):
            raw = struct.pack("<H6xii", event.config, 1, 2)
            recording.sample(100, [CODE], event=index, raw=raw)
        fleet.add(host, recording)

    download = fleet.download(tag="host", mode=mode)
    assert list(download.perf.report(download.file)) == ["disk:read", "net:send", "old:bare"]
    assert {" ".join(line.split()) for line in
            download.read("script", "-F", "trace:comm,event,trace").splitlines()} == {
        "service@a disk:read: sector=1", "service@a net:send: bytes=1",
        "service@b disk:read: dev=1 sector=2", "service@b net:send: bytes=1", "service@c old:bare:"}


def test_loss_comes_with_its_time_and_event(fleet):
    recording = service(fleet, "main", Event(), Event("faults", id=2, config=2))
    recording.step_ns = 10**9
    recording.sample(100, [CODE])
    recording.lost(5)
    recording.lost(70, event=1)
    recording.sample(100, [CODE], event=1)
    fleet.add("a", recording)
    fleet.add("b", recording)

    def lost(**query):
        shown = fleet.download(**query).read("script", "--show-lost-events", quiet=False)
        return [int(count) for count in re.findall(r"PERF_RECORD_LOST lost (\d+)", shown)]

    assert lost() == [5, 5, 70, 70]
    assert lost(event="faults") == lost(from_="2030-01-01T00:00:01.5Z") == [70, 70]
    assert lost(to="2030-01-01T00:00:00.5Z") == []
    assert fleet.download().imported().stats()["events"] == fleet.collector.stats()["events"]


def test_cgroups_and_cut_stacks_survive(fleet):
    for host in "ab":
        recording = service(fleet, "main", Event(fields=crafted.CALLCHAIN | crafted.CGROUP))
        recording.cgroup(9, f"/{host}.slice")
        recording.sample(100, [CODE + 0x1010], cgroup=9, misc=crafted.STACK_CUT)
        fleet.add(host, recording)
    download = fleet.download(cgroups=1)
    assert download.perf.samples_by(download.file, "cgroup") == {"/a.slice": 1, "/b.slice": 1}
    copy = download.imported()
    assert copy.samples_by("cgroup") == {"/a.slice": 1, "/b.slice": 1}
    again = Download(fleet.lab, copy).read("script", "-D")
    assert again.count(f"PERF_RECORD_SAMPLE(IP, {crafted.STACK_CUT | crafted.USER:#x})") == 2


def test_no_path_leads_out_of_the_archive(fleet):
    paths = ["/../../../escaped", "../up", "/.build-id/ab/cd", "/a/./b//c", "/" + "x" * 4000,
             "/deep" * 800, "/new\nline\udcff", "/a", f"/a/{build_id('m7').hex()}/debug", "//anon"]
    recording = Recording()
    for index, path in enumerate(paths):
        start = 0 if path == "//anon" else CODE * (index + 1)
        recording.mmap(100, start + 0x1000, path, fleet.module(f"m{index}"), pgoff=0x1000)
        recording.sample(100, [start + 0x1010])
    fleet.add("a", recording)

    download = fleet.download()
    assert set(stacks(download)) == {f":100;m{index}_0" for index in range(len(paths))}
    cache = download.perf.buildid_dir
    with tarfile.open(download.tar) as archive:
        for member in archive:
            assert member.isfile() != member.name.startswith(".build-id/")
            assert ".." not in member.name.split("/")
            assert (cache / member.name).resolve().is_relative_to(cache)


def test_a_download_too_large_to_keep_is_made_twice(fleet):
    recording = service(fleet, "main", Event(fields=crafted.RAW))
    rng = random.Random(0)
    for _ in range(600):
        recording.sample(100, [CODE + 0x1010], raw=rng.randbytes(60000))
    fleet.add("a", recording)
    download = fleet.download()
    assert download.perf.samples_by(download.file) == {"main_0": 600}


def random_recording(rng, modules, kernels):
    """Few pids and addresses, so that they are reused all the time."""
    recording = Recording(Event(period=rng.randrange(1, 9)), step_ns=rng.choice([10**3, 10**8]))
    text = TEXT + rng.randrange(3) * 0x1000
    recording.kernel(text, rng.choice(kernels))
    for _ in range(1500):
        pid = rng.randrange(1, 6)
        tid = rng.choice([pid, pid, rng.randrange(6, 10)])
        match rng.randrange(20):
            case 0:
                recording.fork(pid, rng.randrange(1, 6) if tid == pid else pid, tid)
            case 1:
                recording.exit(pid, tid)
            case 2:
                recording.comm(pid, rng.choice(["red", "green"]), tid, tid == pid)
            case 3 | 4 | 5:
                recording.mmap(pid, CODE + rng.randrange(8) * 0x1000, rng.choice(["/x", "/y"]),
                               rng.choice(modules), rng.randrange(1, 5) * 0x1000, 0x1000)
            case _:
                user = rng.choices(range(CODE + 0x10, CODE + 0xc000, 0x1000), k=rng.randint(1, 3))
                recording.sample(pid, user, [text + 0x1010] * rng.randrange(2), tid=tid)
    return recording


@pytest.mark.parametrize("seed, memory", [(0, "384M"), (1, "16M")], ids=["narrow", "wide"])
def test_random_hosts_read_in_perf_as_in_the_api(lab, seed, memory):
    fleet = Fleet(lab, "--memory", memory)
    rng = random.Random(seed)
    modules = [fleet.module(name, 4) for name in ("one", "two", "three")] + [b""]
    kernels = [fleet.module(name) for name in ("old", "new")]
    for host in "aabc":
        fleet.add(host, random_recording(rng, modules, kernels),
                  "--chunk-bytes", rng.choice(["16K", "1M"]))

    tagged = fleet.download(tag="host")
    assert tagged.rows() == tagged.api_rows()
    download = fleet.download()
    folded = Counter()
    for line in fleet.collector.get("export/folded", weight="samples").text.splitlines():
        comm, *frames = line.rsplit(" ", 1)[0].split(";")
        names = [frame if re.fullmatch(r"[a-z]+_\d", frame) else "?" for frame in frames]
        folded[";".join([comm, *names])] += int(line.rsplit(" ", 1)[1])
    assert stacks(download) == folded
    assert exact_rows(download.imported(), "comm,dso") == exact_rows(fleet.collector, "comm,dso")


def test_the_whole_corpus_makes_one_file(lab, collector, corpus):
    files = [path for path in sorted(corpus.iterdir()) if path.suffix not in (".md", ".json")]
    for index, file in enumerate(files):
        lab.agent(f"host{index}").import_file(file, "--at", AT, to=collector)
    download = Download(lab, collector)

    samples, periods = Counter(), Counter()
    for line in download.read("script", "-F", "period,event", quiet=False).splitlines():
        period, event = line.split(maxsplit=1)
        samples[event.strip()[:-1]] += 1
        periods[event.strip()[:-1]] += int(period)
    for event in collector.stats()["events"]:
        samples[event["name"]] -= event["samples"]
        periods[event["name"]] -= event["period"]
    assert set(samples.values()) == set(periods.values()) == {0}
    assert exact_rows(download.imported(), "comm,dso") == exact_rows(collector, "comm,dso")
