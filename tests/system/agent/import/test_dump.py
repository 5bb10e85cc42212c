"""perfleet-agent dump, and through it the reader of recordings."""

import gzip
import json
import re
import struct
import subprocess
from pathlib import Path

import pytest

from harness import AGENT, ROOT, perf_data as pd, workload
from harness.big_endian import to_big_endian
from harness.dump import totals

EXPECTED_PATH = ROOT.parent / "shared/corpus/expected.json"
EXPECTED = json.loads(EXPECTED_PATH.read_text()) if EXPECTED_PATH.exists() else {}
CONVERTIBLE = [name for name, facts in EXPECTED.items()
               if facts["producer"] == "perf" and not {"zstd", "zstd2"} & set(facts["covers"])]


def record_lines(dump):
    return dump.partition("\n# recording\n")[0].splitlines()


@pytest.fixture(scope="module")
def recording(module_lab):
    return module_lab.perf().record(
        module_lab.directory / "perf.data", "-g", "-F", 2000, "-e", "{cpu-clock,task-clock}:S",
        "--sample-cpu", "--switch-events", "-I", "-d", "-W", command=workload("split", 0.1))


@pytest.mark.parametrize("name", EXPECTED)
def test_corpus(corpus, agent, name):
    expected = EXPECTED[name]
    dump = agent.dump(corpus / name)
    found = totals(dump)
    assert found.records == expected["records"]
    assert found.events == [(e["name"], e["samples"], e["period"]) for e in expected["events"]]
    assert found.figures == {key: expected[key] for key in expected
                             if key.startswith("lost_") or key == "trailing_bytes"}
    assert dump.count("\n ... id: ") == expected.get("id_index_entries", 0)
    for conv in re.findall(r"^TIME_CONV size=\d+ (.*)", dump, re.MULTILINE):
        assert dict(re.findall(r"(\w+)=(\w+)", conv)) == \
            {key: str(value) for key, value in expected["time_conv"].items()}
    for key in ("mode", "arch", "perf_version"):
        assert (re.findall(rf"^{key}: (.*)", dump, re.MULTILINE) or [None]) == [expected[key]]


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_corpus_in_the_other_byte_order(corpus, agent, tmp_path, name):
    long_size = 4 if EXPECTED[name]["arch"] in ("i686", "armv7l") else 8
    swapped = tmp_path / "big.data"
    swapped.write_bytes(to_big_endian((corpus / name).read_bytes(), long_size))
    assert agent.dump(swapped).splitlines() == \
        agent.dump(corpus / name).replace("endianness: little", "endianness: big").splitlines()


def test_stock_perf_confirms_the_big_endian_file(recording, agent, perf, tmp_path):
    swapped = tmp_path / "big.data"
    swapped.write_bytes(to_big_endian(recording.read_bytes()))
    script = perf.read("script", recording).stdout
    assert "heavy_work" in script
    assert perf.read("script", swapped).stdout == script
    assert record_lines(agent.dump(swapped)) == record_lines(agent.dump(recording))


def test_totals_and_id_index_are_those_of_stock_perf(recording, agent, perf):
    dump = agent.dump(recording)
    samples = perf.script(recording)
    assert totals(dump).events == [
        (name, sum(s.event == name for s in samples),
         sum(s.period for s in samples if s.event == name)) for name in ("cpu-clock", "task-clock")]
    entries = re.compile(r"^ \.\.\. id: .*", re.MULTILINE)
    assert entries.findall(dump) == entries.findall(perf.read("report", recording, "-D").stdout)
    assert entries.findall(dump)


def test_time_conv_with_a_short_counter_in_both_byte_orders(agent, tmp_path):
    fields = struct.pack("<5QBB6x", 21, 3, 2**64 - 5, 77, 2**56 - 1, 0, 1)
    stream = pd.pipe_stream([pd.record(pd.TIME_CONV, fields)])
    for data in (stream, to_big_endian(stream)):
        (tmp_path / "conv").write_bytes(data)
        assert (f"form=extended time_shift=21 time_mult=3 time_zero={2**64 - 5} time_cycles=77 "
                f"time_mask={2**56 - 1} cap_user_time_zero=0 cap_user_time_short=1\n"
                ) in agent.dump(tmp_path / "conv")


def test_id_index_with_guests(agent, tmp_path):
    index = pd.record(pd.ID_INDEX, struct.pack("<QQQqqqq", 1, 1, 2, 3, -1, 4000, 5))
    (tmp_path / "index").write_bytes(pd.pipe_stream([index]))
    assert " ... id: 1  idx: 2  cpu: 3  tid: -1  machine_pid: 4000  vcpu: 5\n" in \
        agent.dump(tmp_path / "index")


def test_names_cannot_drive_the_terminal(agent, tmp_path):
    (tmp_path / "names").write_bytes(pd.pipe_stream([pd.comm(1, "é\x1b[2J\n\x9b\udcff", 1)]))
    assert r"comm=é\x1b[2J\x0a\xc2\x9b\xff" + "\n" in agent.dump(tmp_path / "names")


@pytest.mark.parametrize("tail", [b"\x09", pd.sample(1, 2)[:-1], b"[ perf record: Woken up ]\n",
                                  b"a line of text\n" * 30000, bytes(300000)],
                         ids=["byte", "most of a record", "message", "long text", "zeros"])
def test_a_stream_may_end_in_what_is_no_record(agent, tmp_path, tail):
    (tmp_path / "stream").write_bytes(pd.pipe_stream([pd.sample(1, 1), tail]))
    dump = agent.run("dump", tmp_path / "stream")
    assert totals(dump.stdout).samples == 1
    assert totals(dump.stdout).figures["trailing_bytes"] == len(tail)
    assert f"the last {len(tail)} bytes are no whole record" in dump.stderr


def test_a_truncated_file_says_how_much_is_missing(recording, agent, tmp_path):
    data = recording.read_bytes()
    samples = [offset for kind, offset, _ in pd.records(data) if kind == pd.SAMPLE]
    (tmp_path / "cut").write_bytes(data[:samples[20] + 11])
    dump = agent.run("dump", tmp_path / "cut")
    assert totals(dump.stdout).records["SAMPLE"] == 20
    assert f"{pd.record_span(data)[1] - samples[20]} bytes of records were cut" in dump.stderr

    (tmp_path / "cut").write_bytes(data[:pd.record_span(data)[1] + 5])
    dump = agent.run("dump", tmp_path / "cut")
    assert totals(dump.stdout).records["SAMPLE"] == len(samples)
    assert "truncated after its records" in dump.stderr


def test_a_damaged_feature_costs_no_sample(agent, tmp_path):
    names = pd.record(pd.FEATURE, struct.pack("<QII", 12, 1, 4000))
    (tmp_path / "stream").write_bytes(pd.pipe_stream([names, pd.sample(1, 1)]))
    dump = agent.run("dump", tmp_path / "stream")
    assert totals(dump.stdout).samples == 1
    assert "part of its header is damaged" in dump.stderr


@pytest.mark.parametrize("content, message", [
    (b"", "not a perf.data: it is empty"),
    (b"# Samples: 1K of event 'cycles'\r\n", "not a perf.data: it is text"),
    (Path("/bin/sh").read_bytes(), "not a perf.data: it is an ELF file"),
    (gzip.compress(pd.pipe_stream([])), "not a perf.data: it is compressed with gzip"),
    (b"PERFFILE" + bytes(200), "not a perf.data: it is in the PERFFILE format"),
    (bytes(range(256)), "not a perf.data: it is of an unknown format"),
    (b"PERFILE2\x68", "not a whole perf.data: it ends inside its header"),
    (b"PERFILE2" + bytes(200), "no perf writes a header of 0 bytes"),
    (pd.PIPE_HEADER, "ends before it describes any event"),
    (pd.pipe_stream([]) * 2, "a second recording starts here"),
    (pd.pipe_stream([b"hello, world\n", pd.sample(1, 1) * 2000]), "output is mixed into it"),
    (pd.pipe_stream([pd.record(81, b"not zstd")]), "the compressed data is damaged"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_other_files_are_named(agent, tmp_path, content, message):
    path = tmp_path / "input"
    path.write_bytes(content)
    assert message in agent.run("dump", path, status=1).stderr
    with open(path, "rb") as stdin:
        assert message in agent.run("dump", "-", stdin=stdin, status=1).stderr


def test_paths_that_hold_no_recording(agent, tmp_path):
    assert "No such file" in agent.run("dump", tmp_path / "absent", status=1).stderr
    assert "directory without the file `data`" in agent.run("dump", tmp_path, status=1).stderr
    assert "unknown format" in agent.run("dump", "/dev/zero", status=1).stderr


def test_a_full_output_is_a_failure(recording, processes):
    with open("/dev/full", "wb") as full:
        assert "standard output" in \
            processes.run([AGENT, "dump", recording], stdout=full, status=1).stderr


def test_chunks_add_up_to_their_recording(recording, agent, processes):
    agent.import_file(recording, "--chunk-bytes", "16K", "--label", "zone=a")
    assert len(agent.chunks()) > 1
    dumps = [agent.dump(chunk) for chunk in agent.chunks()]
    whole = totals(agent.dump(recording))
    assert sum(totals(dump).samples for dump in dumps) == whole.samples
    assert sum(totals(dump).records.get("COMM", 0) for dump in dumps) == whole.records["COMM"]
    for dump in dumps:
        for part in ("host: alpha\n", '{"zone": "a"}', "\nTIME_CONV size=", "\n ... id: "):
            assert part in dump
    assert sum("\nlast: true\n" in dump for dump in dumps) == 1

    lz4 = processes.start(["lz4", "-dc", agent.chunks()[1]], stdout=subprocess.PIPE)
    with lz4.popen.stdout as pipe:
        assert totals(agent.dump("-", stdin=pipe)).events == totals(dumps[1]).events


def test_a_damaged_chunk_is_an_error(recording, agent):
    agent.import_file(recording)
    chunk = agent.chunks()[0]
    chunk.write_bytes(chunk.read_bytes()[:-9])
    assert str(chunk) in agent.run("dump", chunk, status=1).stderr


def test_tombstones_and_chunks_account_for_every_sample(agent):
    agent.record("-e", "cpu-clock", "-F", 10000, "--chunk-bytes", "16K", "--spool-max", "64K",
                 command=workload("split", 0.5))
    dropped = "".join(agent.dump(bundle) for bundle in agent.spool.glob("*.dropped"))
    assert "\ndropped: true\n" in dropped
    envelopes = dropped + "".join(agent.dump(chunk) for chunk in agent.chunks())
    own, running = ([int(n) for n in re.findall(rf"\n{scope} cpu-clock: samples=(\d+)", envelopes)]
                    for scope in ("chunk", "stream"))
    assert sum(own) == max(running)
