"""A download of more hosts than memory holds a chunk of."""

import os
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import chunks, perf_data, wait_until
from harness.downloads import Download, exact_rows
from harness.wide_fleet import CHUNK_NS, WideFleet

pytestmark = pytest.mark.slow

# Its download is 25 MB, and a query may take 6 MB.
LARGE = WideFleet(hosts=40, chunks=2, samples=300, depth=120, processes=2)
SMALL_MEMORY = "--memory", "16M"


def scratch_bytes(collector):
    total = 0
    for link in Path(f"/proc/{collector.process.pid}/fd").iterdir():
        try:
            if "perfleet-scratch-" in os.readlink(link):
                total += link.stat().st_size
        except FileNotFoundError:
            pass
    return total


def stalled_download(lab, collector):
    """It has begun, and the collector waits for it to be read."""
    connection = collector.connect()
    lab.callback(connection.close)
    connection.request("GET", "/api/v1/export/perf.data?mode=pipe")
    response = connection.getresponse()
    wait_until(lambda: scratch_bytes(collector))
    return connection, response


def is_in_time_order(file):
    """perf would sort what is only a little out of order."""
    data = file.read_bytes()
    times = [struct.unpack_from("<Q", data, offset + 32)[0]
             for kind, offset, _ in perf_data.records(data) if kind == perf_data.SAMPLE]
    return times and times == sorted(times)


def disk_usage(collector):
    return int(subprocess.check_output(["du", "-sB1", collector.data]).split()[0])


def test_hundreds_of_hosts_keep_their_threads_and_names(lab, collector):
    """They pass the hosts that get a multiple of 10,000,000, and the counters that are listed."""
    fleet = WideFleet(hosts=230, chunks=1, samples=20, depth=4, processes=2, cpus=40)
    fleet.send(collector)
    download = Download(lab, collector, mode="pipe", tag="host", cgroups=1)
    samples = download.perf.script(download.file)
    assert is_in_time_order(download.file)
    assert Counter(sample.comm.split("@")[1] for sample in samples) == collector.samples_by("host")
    assert len({sample.pid for sample in samples}) == 230 * 2
    assert {sample.pid for sample in samples if sample.comm.endswith("@host000003")} \
        == {30000100, 30000137}
    assert len(download.read("evlist").split()) == 1
    assert download.perf.samples_by(download.file, "cgroup") == collector.samples_by("cgroup")

    download = Download(lab, collector)
    assert download.rows() == download.api_rows()
    copy = download.imported()
    assert exact_rows(copy) == exact_rows(collector)
    assert copy.hosts()["copy"]["chunks"] == 3, "one for each 10 s, not for each process"


def test_chunks_that_overlap_are_cut_without_a_loss_however_they_are_stored(lab):
    collector = lab.collector(*SMALL_MEMORY)
    WideFleet(hosts=4, chunks=18, samples=100, depth=4, processes=3,
              overlap_ns=CHUNK_NS // 3).send(collector)
    paths = "export/perf.data", "export/symbols.tar"
    before = [collector.get(path).body for path in paths]
    collector.compact()
    assert [collector.get(path).body for path in paths] == before

    start = (chunks.ORIGIN_WALL_NS + CHUNK_NS // 2) // chunks.SECOND
    for query in {}, {"match": 'comm="service1"', "from_": start}:
        download = Download(lab, collector, **query)
        assert download.rows() == download.api_rows()
        assert is_in_time_order(download.file)
        # Each of a host's three parts introduces its processes anew.
        assert download.perf.stats(download.file)["FORK"] == 4 * 3 * (1 if query else 3)


def test_a_stream_that_has_only_loss_keeps_it(lab):
    collector = lab.collector(*SMALL_MEMORY)
    WideFleet(hosts=4, chunks=1, samples=200, depth=4, processes=1).send(collector)
    chunks.Stream("gone").send(collector, 0, samples=77, dropped=True)
    data = collector.get("export/perf.data").body
    assert [struct.unpack_from("<Q", data, offset + 16)[0]
            for kind, offset, _ in perf_data.records(data) if kind == perf_data.LOST] == [77]


def test_scratch_space_gives_way_and_changes_no_byte(lab):
    collector = lab.collector(*SMALL_MEMORY, fleet=None)
    LARGE.send(collector)
    collector.compact()
    whole = collector.download(lab.directory / "perf.data", mode="pipe")
    assert lab.perf().stats(whole)["SAMPLE"] == collector.samples() == 24000

    connection, response = stalled_download(lab, collector)
    unlimited = scratch_bytes(collector)
    response.close()
    connection.close()
    wait_until(lambda: scratch_bytes(collector) == 0)

    collector.stop()
    room = 3 << 20
    collector.args += ["--max-disk", disk_usage(collector) + room]
    collector.start()
    _, response = stalled_download(lab, collector)
    assert scratch_bytes(collector) <= room // 2 < unlimited
    # This chunk fits only in the place of the scratch file.
    chunks.send_noise(collector, chunks.Stream("late"), 0, samples=140000)
    assert scratch_bytes(collector) == 0
    assert response.read() == whole.read_bytes()
    assert collector.samples(host="host*") == 24000
