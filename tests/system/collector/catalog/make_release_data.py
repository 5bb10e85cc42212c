#!/usr/bin/python3
"""make_release_data.py [BUILD]: makes release_data.tar.xz with the programs of release 0.1.0.

It builds them from the repository's history, unless BUILD is a build directory of that commit. It
needs pg_dump, and the right to record a command. All that it keeps comes from crafted recordings.
"""

import json
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from harness import ROOT, release  # noqa: E402
from harness.chunks import SECOND  # noqa: E402
from harness.crafted import Event, Recording, build_id, symbol_file  # noqa: E402
from harness.fleet import own_servers  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.live import SAMPLE, LiveStream, Record  # noqa: E402
from harness.release import DAY, HOUR, MIDNIGHT  # noqa: E402

COMMIT = "1a3ebf0"
FUNCTIONS = ["main", "serve", "parse", "render", "compress", "log"]
BASE, KERNEL = 0x400000, 0xffffffff81000000


def build(directory):
    source = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
    subprocess.run(["tar", "-x", "-C", directory], input=source, check=True)
    subprocess.run(["meson", "setup", "build"], cwd=directory, check=True)
    subprocess.run(["ninja", "-C", "build"], cwd=directory, check=True)
    return directory / "build"


def symbols(name, shift):
    """Each build has its functions at other offsets."""
    return symbol_file(build_id(name), {0x1000 + shift + 0x100 * i: function
                                        for i, function in enumerate(FUNCTIONS)})


class Writer:
    def __init__(self, lab, programs):
        self.lab = lab
        self.programs = programs

    def agent(self, host, spool=None):
        return self.lab.agent(host, spool, program=self.programs / "agent/perfleet-agent")

    def recording(self, seed, version, samples):
        """200 samples take 40 s, and so several chunks."""
        rng = random.Random(seed)
        recording = Recording(Event("cpu-clock"), Event("page-faults", id=2, config=2),
                              step_ns=SECOND // 5)
        recording.kernel(KERNEL, build_id("kernel"))
        for pid, comm in (7, "server"), (8, "worker"):
            recording.comm(pid, comm)
            recording.mmap(pid, BASE, "/bin/server", build_id(f"build {version}"))
            recording.mmap(pid, 2 * BASE, "/lib/libstripped.so", build_id("stripped"))
        code = BASE + 0x1010 + 0x1000 * version
        for i in range(samples):
            leaf = rng.choice([code + 0x200, code + 0x300, code + 0x400, 2 * BASE + 0x40])
            recording.sample(rng.choice([7, 8]), [leaf, code + 0x100, code],
                             [KERNEL + 0x20] * (i % 9 == 0), event=int(i % 10 == 0),
                             period=rng.choice([1000, 3000]))
            if i == 120:
                recording.lost(3)
        return recording.write(self.lab.new_directory("recording") / "perf.data")

    def import_as(self, host, at, version, samples=200, to=None, spool=None):
        labels = ["env=test"] if host == "db" else ["env=prod"] + ["rack=r3"] * (host == "web-3")
        self.agent(host, spool).import_file(
            self.recording(f"{host} {at}", version, samples), "--at", at,
            *(word for label in labels for word in ("--label", label)), to=to)

    def fill(self, collector):
        for version in range(2):
            collector.put(f"symbols/{build_id(f'build {version}').hex()}",
                          symbols(f"build {version}", 0x1000 * version), status=200)
        # The first runs cross midnight, and those of web-1 and web-2 share fleet rollups.
        for day, at in enumerate([-25, DAY + 5 * HOUR, 2 * DAY + HOUR]):
            for host in "web-1", "web-2", "web-3", "db":
                self.import_as(host, MIDNIGHT + at, min(day, 1), to=collector)
            collector.compact()

        for job in range(260):  # enough runs for a rollup file
            self.import_as(f"ci-{job % 2}", MIDNIGHT + 900 * job, job % 2, samples=3, to=collector)
        live = LiveStream(None, host="agent-1", labels={"env": "prod"})
        for number in 0, 1, 3, 4, 6:
            records = [Record(1000 * number + 10 * i, SAMPLE, 5, period=1000) for i in range(20)]
            live.send(collector, number, 1000 * number, 1000 * number + 1000, records,
                      dropped=number == 3)
            if number == 4:
                collector.compact()
        self.import_as("web-2", MIDNIGHT + 3 * HOUR, 0, to=collector)  # late, and left in packs

    def make_spool(self, spool):
        """With chunks, and with the tombstones of those that a recording has pushed out."""
        self.import_as("web-1", MIDNIGHT + 9 * HOUR, 1, spool=spool)
        streams = {path.name[:32] for path in spool.glob("*.lz4")}
        self.agent("other", spool).record("-e", "cpu-clock:u", "--spool-max", "20K",
                                          command=["true"])
        for path in spool.iterdir():
            if path.name != "version" and path.name[:32] not in streams:
                path.unlink()
        self.import_as("batch", MIDNIGHT + 4 * DAY, 1, spool=spool)
        assert list(spool.glob("*.dropped"))

    def write(self, out, spool, fleet):
        collector = self.lab.collector(program=self.programs / "collector/perfleet-collector",
                                       fleet=fleet)
        self.fill(collector)
        collector.stop()
        assert collector.objects("packs") and collector.objects("segments")
        if fleet:
            save_fleet(fleet, out)
        else:
            shutil.copytree(collector.data, out / "data")

        perf = self.lab.perf()
        (out / "stored.json").write_text(json.dumps(release.answers(collector.start(), perf)))
        copy = shutil.copytree(spool, self.lab.new_directory("spool"), dirs_exist_ok=True)
        self.agent("", copy).flush(collector)
        (out / "flushed.json").write_text(json.dumps(release.answers(collector, perf)))
        collector.stop()


def save_fleet(fleet, out):
    for name in fleet.bucket.sizes():
        path = out / "objects" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(fleet.bucket.get(name))
    schema = fleet.database.schema
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--schema", schema,
                                    fleet.database.url()], text=True)
    dump = re.sub(r"(?m)^(--|\\|SET |CREATE SCHEMA ).*\n", "", dump)
    (out / "catalog.sql").write_text(dump.replace(schema, release.SCHEMA))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", MIDNIGHT
    return member


def main():
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab, \
            own_servers(lab.new_directory("servers")) as servers:
        programs = Path(sys.argv[1]).resolve() if sys.argv[1:] else build(lab.new_directory("src"))
        writer, out = Writer(lab, programs), lab.new_directory("out")
        writer.make_spool(out / "spool")
        writer.write(out / "sqlite", out / "spool", None)
        writer.write(out / "postgres", out / "spool", servers.fleet())
        with tarfile.open(release.ARCHIVE, "w:xz") as archive:
            for path in sorted(out.iterdir()):
                archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main()
