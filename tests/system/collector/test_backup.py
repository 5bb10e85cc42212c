"""--backup and --verify."""

import re
import threading
from pathlib import Path

import pytest

from harness import COLLECTOR, wait_until, workload
from harness.chunks import Stream


def offline(processes, data, *args, status=0):
    return processes.run([COLLECTOR, "--data", data, *args], status=status)


def upload_symbols(collector, processes):
    program = Path(workload("split")[0])
    build_id = re.search(r"Build ID: (\w+)", processes.run(["readelf", "-n", program]).stdout)[1]
    assert collector.put(f"symbols/{build_id}", program.read_bytes()).status in (200, 201)


def test_a_busy_collector_is_backed_up_and_restored(lab, collector, processes):
    upload_symbols(collector, processes)
    stream = Stream()
    sent = 0
    stop = threading.Event()

    def keep_busy():
        nonlocal sent
        while not stop.wait(0.005):
            stream.send(collector, sent)
            sent += 1
            if sent % 5 == 0:
                collector.compact()

    load = threading.Thread(target=keep_busy)
    load.start()
    copies = {}
    try:
        for goal in (3, 12, 30):
            wait_until(lambda: sent >= goal, "chunks")
            copy = lab.new_directory("copy")
            copies[copy] = sent
            collector.command("--backup", copy).wait()
    finally:
        stop.set()
        load.join()

    for copy, acknowledged in copies.items():
        assert not [path for path in copy.rglob("*") if path.stat().st_mode & 0o077]
        offline(processes, copy, "--verify")
        restored = lab.collector(data=copy)
        host = restored.hosts()["alpha"]
        assert host["chunks"] >= acknowledged and host["missing_chunks"] == 0
        assert restored.samples() == 10 * host["chunks"]
        assert stream.send(restored, 0).json()["duplicate"]
        assert not stream.send(restored, sent).json()["duplicate"]


def test_a_backup_overwrites_nothing_and_names_what_is_missing(collector, processes, tmp_path):
    upload_symbols(collector, processes)
    refusal = collector.command("--backup", collector.data).wait(1)
    assert "not empty" in refusal.stderr
    [file] = collector.objects("symbols")
    file.unlink()
    assert file.name in collector.command("--backup", tmp_path).wait(1).stderr


@pytest.mark.parametrize("pattern", ["objects/symbols/*", "objects/segments/*", "catalog.db"])
def test_verify_names_what_is_damaged(collector, processes, pattern, data_directory):
    upload_symbols(collector, processes)
    Stream().send(collector, 0)
    collector.compact()
    assert "in use" in offline(processes, collector.data, "--verify", status=1).stderr
    collector.stop()
    assert "no damage" in offline(processes, collector.data, "--verify").stdout

    [file] = collector.data.glob(pattern)
    content = file.read_bytes()
    file.write_bytes(content[:len(content) // 2].ljust(len(content), b"\xff"))
    result = offline(processes, collector.data, "--verify", status=1)
    assert file.stem in result.stdout + result.stderr


def test_verify_creates_nothing(processes, tmp_path):
    assert "not a data directory" in offline(processes, tmp_path, "--verify", status=1).stderr
    assert not list(tmp_path.iterdir())
