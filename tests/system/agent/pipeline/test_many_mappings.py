"""A chunk's size follows its samples, however many mappings a process has or had."""

import hashlib
import struct

import lz4.frame
import pytest
import xxhash

from harness import spooled, workload
from harness.random_recording import RandomRecording
from harness.catalog import downgrade

pytestmark = pytest.mark.slow

FAST = ("-e", "cpu-clock", "-F", 999)

# Of the perf streams that release 0.1.0 cuts RandomRecording(7, 1500) into, as import_random does.
WHOLE_HEADS_DIGEST = "e9062e333bd62bc19dfaaa28340d6d955f3e48759d572561c4c53ddae1844b6c"


def perf_stream_of(chunk):
    data = chunk.read_bytes()
    return lz4.frame.decompress(data[8 + struct.unpack_from("<I", data, 4)[0]:])


def samples_in(chunk):
    return sum(event["chunk"]["samples"] for event in spooled.envelope_of(chunk)["events"])


def in_libz(samples_by_dso):
    return sum(samples for dso, samples in samples_by_dso.items() if "libz" in dso)


def check_names(collector, agent, perf, tmp_path):
    """Old and new code have their names in the API, in each chunk alone and in a download."""
    in_chunks = sum(in_libz(perf.samples_by(chunk, "dso"))
                    for chunk in agent.chunks() if samples_in(chunk))
    agent.flush(collector)
    for _ in "before", "after":
        symbols = collector.samples_by("symbol")
        assert symbols["crc32_z"] > 30 and symbols["old_code"] > 30
        collector.compact()
    download = collector.download(tmp_path / "download.data")
    assert in_chunks == in_libz(collector.samples_by("dso"))
    assert in_chunks == in_libz(perf.samples_by(download, "dso"))


@pytest.mark.parametrize("arguments", [("dead", 70000, 0.2), ("plugins", 70000, 0.2),
                                       ("live", 20000, 0.2, 10)], ids=lambda a: a[0])
def test_unsampled_mappings_take_no_room(agent, collector, perf, tmp_path, arguments):
    agent.record(*FAST, "--chunk-seconds", 1, command=workload("mappings", *arguments))
    envelopes = spooled.envelopes(agent)
    assert len(envelopes) <= (envelopes[-1]["end_ns"] - envelopes[0]["start_ns"]) // 10**9 + 2
    for chunk in agent.chunks():
        assert len(perf_stream_of(chunk)) < 30_000 + 500 * samples_in(chunk)
    check_names(collector, agent, perf, tmp_path)


def test_an_import_tells_each_mapping_once(agent, collector, perf, tmp_path):
    recording = perf.record(tmp_path / "perf.data", *FAST, "-m", "16M",
                            command=workload("mappings", "dead", 70000, 0.2, 10))
    agent.import_file(recording, "--chunk-seconds", 0.5)
    assert sum(len(perf_stream_of(c)) for c in agent.chunks()) < 2 * recording.stat().st_size
    check_names(collector, agent, perf, tmp_path)
    assert collector.stats()["records"]["MMAP2"] > 70000


def import_random(agent, path, **options):
    return agent.import_file(path, "--chunk-bytes", "8K", "--at", 1_700_000_000, **options)


def begin_with_whole_heads(agent, path):
    """Leaves the first chunk of release 0.1.0 in the spool. Its head is empty either way."""
    import_random(agent, path)
    first, *others = agent.chunks()
    for chunk in others:
        chunk.unlink()
    data = first.read_bytes()
    size, = struct.unpack_from("<I", data, 4)
    content = data[8:size].replace(b',"whole_heads":false', b"")
    content += struct.pack("<Q", xxhash.xxh3_64_intdigest(content))
    first.write_bytes(data[:4] + struct.pack("<I", len(content)) + content + data[8 + size:])


@pytest.fixture
def random_file(tmp_path):
    recording = RandomRecording(7, 1500)
    (tmp_path / "random.data").write_bytes(recording.data)
    return tmp_path / "random.data", len(recording.samples)


def test_an_import_that_began_with_whole_heads_makes_the_same_chunks(agent, random_file):
    begin_with_whole_heads(agent, random_file[0])
    assert "resuming" in import_random(agent, random_file[0]).stderr
    streams = b"".join(map(perf_stream_of, agent.chunks()))
    assert hashlib.sha256(streams).hexdigest() == WHOLE_HEADS_DIGEST


def test_a_new_import_goes_on_with_sampled_heads(agent, collector, random_file):
    path, samples = random_file
    import_random(agent, path)
    first, *others = agent.chunks()
    stream = spooled.envelope_of(first)["stream"]
    for chunk in others:
        chunk.unlink()
    agent.flush(collector)
    assert "resuming" in import_random(agent, path, to=collector).stderr
    state = collector.get(f"streams/{stream}").json()
    assert (state["cut_bytes"], state["whole_heads"]) == (8192, False)
    assert state["complete"] and state["chunks"] == 1 + len(others)
    assert collector.stats()["records"]["SAMPLE"] == samples


@pytest.mark.parametrize("upgraded", [False, True])
def test_the_two_kinds_of_head_never_mix_in_a_stream(agent, collector, random_file, upgraded):
    path, samples = random_file
    begin_with_whole_heads(agent, path)
    agent.flush(collector)
    if upgraded:
        downgrade(collector)
        collector.start()

    import_random(agent, path)
    assert "import the file again" in agent.flush(collector, status=None).stderr
    assert collector.hosts()[agent.host]["chunks"] == 1

    import_random(agent, path, to=collector)
    assert collector.stats()["records"]["SAMPLE"] == samples

    import_random(agent, path)
    assert "set aside" not in agent.flush(collector).stderr
    assert not agent.chunks()
    assert collector.stats()["records"]["SAMPLE"] == samples
