"""An import replaces that of its unfinished beginning, and no other."""

import itertools
import shutil
import signal

import pytest

from harness import wait_until
from harness.catalog import run
from harness.chunks import SECOND, Stream
from harness.crafted import Recording

AT = 1_700_000_000


def crafted(lab, samples, changed_from=None):
    """Ten samples to a chunk."""
    recording = Recording(step_ns=SECOND)
    recording.comm(7, "server")
    for i in range(samples):
        recording.sample(7, [0x1000 + i + (changed_from is not None and i >= changed_from)])
    return recording.write(lab.new_directory("file") / "perf.data")


def chunks_of(lab, path):
    agent = lab.agent("alpha")
    agent.import_file(path, "--at", AT)
    return agent.chunks()


def put(collector, chunk):
    stream, number = chunk.stem.split("-")
    collector.put(f"streams/{stream}/chunks/{int(number)}", chunk.read_bytes(), status=200)


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, lab):
    fleet = request.getfixturevalue("servers").fleet() if request.param == "postgres" else None
    return lab.collector(fleet=fleet)


@pytest.mark.parametrize("flags", [[], ["-z"], ["--threads"], ["pipe"]])
def test_a_recording_that_perf_was_still_writing(lab, collector, agent, perf, flags):
    path, early = lab.directory / "perf.data", lab.directory / "early.data"
    with open(lab.directory / "piped", "wb") as piped:
        output = ["-o", path, *flags]
        if flags == ["pipe"]:
            path, output = lab.directory / "piped", ["-o", "-"]
        recording = lab.processes.start(
            ["perf", "record", "--no-buildid-cache", "--no-bpf-event", "-e", "cpu-clock:u", "-F",
             2000, "-m", 1, *output, "--", "sh", "-c", "while :; do :; done"], stdout=piped)

    def copy_has_samples(least):
        if not path.exists():
            return False
        shutil.rmtree(early, ignore_errors=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, early)
        return agent.run("dump", early, status=None).stdout.count("SAMPLE ") > least

    wait_until(lambda: copy_has_samples(50), "samples in the file")
    agent.import_file(early, to=collector)
    beginning = collector.samples()
    wait_until(lambda: copy_has_samples(beginning), "more samples in the file")
    recording.signal(signal.SIGINT)
    recording.wait(None)
    whole = len(perf.read("script", path, "-F", "tid", quiet=False).stdout.split())

    assert "replaces that of its beginning" in agent.import_file(path, to=collector).stderr
    assert 0 < beginning < whole == collector.samples() and len(collector.streams()) == 1
    assert "nothing changes" in agent.import_file(early, to=collector).stderr
    assert collector.samples() == whole and len(collector.streams()) == 1


def test_copies_that_are_cut_off_anywhere(lab, collector, agent, perf):
    command = ["sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"]
    whole, other = (perf.record(lab.directory / name, "-e", "cpu-clock:u", "-F", 2000,
                                command=command) for name in "ab")
    agent.import_file(other, to=collector)
    others = collector.samples()
    data = whole.read_bytes()
    end = sum(int.from_bytes(data[at:at + 8], "little") for at in (40, 48))
    for size in end - 601, end - 600, end - 200, end, len(data) - 1, len(data), end, end - 600:
        (lab.directory / "copy").write_bytes(data[:size])
        agent.import_file(lab.directory / "copy", to=collector)
        assert len(collector.streams()) == 2
    samples = len(perf.read("script", whole, "-F", "tid").stdout.split())
    assert collector.samples() == others + samples
    assert all(stream["events"] == ["cpu-clock:u"] for stream in collector.streams().values())


def test_one_of_the_two_counts_at_every_moment(lab, either):
    for chunk in chunks_of(lab, crafted(lab, 15)):
        put(either, chunk)
    *others, final = reversed(chunks_of(lab, crafted(lab, 35)))
    for step, chunk in enumerate(others):
        put(either, chunk)
        if step == 0:
            either.kill()
            either.start()
        if step == 1:
            either.compact()
        stats = either.stats()
        assert stats["events"][0]["samples"] == 15 and stats["loss"]["missing_chunks"] == 0
        assert either.samples_by("comm") == {"server": 15}
        assert either.hosts()["alpha"]["streams"] == 1
    assert [stream["state"] for stream in either.streams().values()] == ["pending", "complete"]
    put(either, final)
    for _ in range(2):
        assert either.samples_by("comm") == {"server": 35} and len(either.streams()) == 1
        either.compact()


def test_chunks_in_any_order(lab, collector):
    short, long = chunks_of(lab, crafted(lab, 15)), chunks_of(lab, crafted(lab, 19))
    assert len(short) == len(long) == 2
    for order in itertools.permutations(short + long):
        for count, chunk in enumerate(order, 1):
            put(collector, chunk)
            sent = set(order[:count])
            expected = [19] if sent >= set(long) else [15] if sent >= set(short) else range(1, 11)
            assert collector.samples() in expected, order
        assert collector.delete("hosts/alpha").json() == {"deleted_streams": 1}
        run(collector, "DELETE FROM deleted_streams")


def test_both_in_one_spool(lab, collector, agent):
    for samples in 25, 45, 35:
        agent.import_file(crafted(lab, samples))
    agent.flush(collector)
    assert collector.samples() == 45 and len(collector.streams()) == 1 and not agent.chunks()


@pytest.mark.parametrize("first, second", [(100, 200), (200, 100), (100, 100)])
def test_another_recording_that_starts_alike_stays(lab, collector, agent, first, second):
    agent.import_file(crafted(lab, first), to=collector)
    agent.import_file(crafted(lab, second, changed_from=90), to=collector)
    assert collector.samples() == first + second


@pytest.mark.parametrize("mode", ["--threads", "pipe"])
def test_two_recordings_of_one_process_both_stay(lab, collector, agent, mode):
    """Neither kind says where it ends, and both begin with the same mappings."""
    busy = lab.processes.start(["sh", "-c", "while :; do :; done"])
    counts = [0]
    for seconds in 0.3, 0.6, 0.2:
        path = lab.new_directory("recording") / "perf.data"

        def has_recorded_samples():
            with open(path.with_name("piped"), "wb") as piped:
                output = ["-o", "-"] if mode == "pipe" else ["-o", path, mode]
                lab.processes.start(
                    ["perf", "record", "--no-buildid-cache", "--no-bpf-event", "-e", "cpu-clock:u",
                     "-p", busy.pid, *output, "--", "sleep", seconds], stdout=piped).wait(None)
            return agent.run("dump", recorded).stdout.count("SAMPLE ")

        recorded = path.with_name("piped") if mode == "pipe" else path
        wait_until(has_recorded_samples, "samples")
        agent.import_file(recorded, to=collector)
        counts.append(collector.samples())
    busy.signal(signal.SIGKILL)
    busy.wait(None)
    assert len(collector.streams()) == 3 and counts == sorted(set(counts))


def test_another_host_keeps_its_import(lab, collector):
    lab.agent("alpha").import_file(crafted(lab, 15), to=collector)
    lab.agent("beta").import_file(crafted(lab, 35), to=collector)
    assert collector.samples_by("host") == {"alpha": 15, "beta": 35}


FINGERPRINT = {"recording": "a" * 32, "open_ended": True, "records": 9, "bytes": 9, "digest": 1,
               "tips": "0000000a"}


def test_an_import_from_before_fingerprints_can_be_resumed(collector):
    stream = Stream()
    stream.send(collector, 0)
    assert stream.send(collector, 0, fingerprint=FINGERPRINT).json()["duplicate"]
    stream.send(collector, 1, last=True, fingerprint=FINGERPRINT)
    assert collector.samples() == 20


def test_a_bad_fingerprint_is_refused(collector):
    for wrong in {"tips": ""}, {"tips": "xyz"}, {"recording": "a"}, {"records": "9"}:
        refusal = Stream().send(collector, 0, 400, fingerprint={**FINGERPRINT, **wrong})
        assert "fingerprint" in refusal.error
    Stream().send(collector, 0, 413, fingerprint={**FINGERPRINT, "tips": "0000000a" * 1025})
