#!/usr/bin/python3
"""Peak memory and speed of `perfleet-agent import` on a large recording.

The recording is the hardest kind to sort: its stretches of time are shuffled, and it has no
FINISHED_ROUND. Chunks go to a spool, so no collector is needed.
"""

import argparse
import random
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import AGENT, perf_data as pd  # noqa: E402

TARGET_MB = 100
PROCESSES = 200
STACKS = 5000
STRETCH_SAMPLES = 20000
SAMPLE_GAP_NS = 10000
TIME_WORD = 4
CODE_START, CODE_SIZE = 0x400000, 1 << 20


def preamble() -> bytes:
    parts = [pd.PIPE_HEADER, pd.event("cpu-clock", 1, pd.USUAL_FIELDS | pd.CALLCHAIN)]
    for pid in range(1, PROCESSES + 1):
        mapping = struct.pack("<IIQQQ", pid, pid, CODE_START, CODE_SIZE, 0)
        parts += [pd.comm(pid, f"worker-{pid}", 0),
                  pd.sideband(pd.MMAP, mapping + pd.padded(f"/opt/worker-{pid}"), 0)]
    return b"".join(parts)


def write_recording(path: Path, size: int, depth: int) -> int:
    """Returns the number of samples."""
    chance = random.Random(1)
    stacks = [array("Q", [depth, *(CODE_START + chance.randrange(CODE_SIZE) for _ in range(depth))])
              for _ in range(STACKS)]
    stretch = array("Q", b"".join(
        pd.sample(chance.randint(1, PROCESSES), 0, more=chance.choice(stacks).tobytes())
        for _ in range(STRETCH_SAMPLES)))
    order = list(range(-(-size // (8 * len(stretch)))))
    chance.shuffle(order)
    with open(path, "wb") as file:
        file.write(preamble())
        for number in order:
            start = 1 + number * STRETCH_SAMPLES * SAMPLE_GAP_NS
            times = range(start, start + STRETCH_SAMPLES * SAMPLE_GAP_NS, SAMPLE_GAP_NS)
            stretch[TIME_WORD::len(stretch) // STRETCH_SAMPLES] = array("Q", times)
            file.write(stretch)
    return len(order) * STRETCH_SAMPLES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--depth", type=int, default=20, help="frames in each stack")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        recording = Path(directory, "perf.data")
        samples = write_recording(recording, arguments.megabytes << 20, arguments.depth)
        start = time.monotonic()
        # A child of this script would count the script's own memory as its peak.
        *messages, usage = subprocess.run(
            ["time", "--format", "%M %U %S", AGENT, "import", recording, "--host", "bench",
             "--spool", Path(directory, "spool"), "--spool-max", f"{2 * arguments.megabytes}M"],
            stderr=subprocess.PIPE, text=True).stderr.splitlines()
        elapsed = time.monotonic() - start
        megabytes = recording.stat().st_size / 1e6

    if not any(f" {samples} samples" in message for message in messages):
        sys.exit("\n".join([f"expected {samples} samples:", *messages]))
    peak_kib, user, system = map(float, usage.split())
    peak, cpu = peak_kib * 1024 / 1e6, user + system
    print(f"recording  {megabytes:.0f} MB, {samples} samples")
    print(f"peak RSS   {peak:.0f} MB (target: under {TARGET_MB})")
    print(f"time       {elapsed:.1f} s, {cpu:.1f} s of CPU")
    print(f"speed      {megabytes / cpu:.0f} MB and {samples / cpu:.0f} samples per CPU second")
    return 0 if peak < TARGET_MB else 1


if __name__ == "__main__":
    sys.exit(main())
