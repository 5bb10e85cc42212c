"""Where periods differ, a share is one of the periods, and not of the samples."""

import json
import random
from collections import Counter

import pytest

from harness import ROOT, crafted, machine
from harness.elf import build_c

BASE = 0x400000

# Under -F the kernel lengthens the period while faults come quickly.
UNEVEN_FAULTS = r"""#include <sys/mman.h>
static volatile long sink;
static inline __attribute__((always_inline)) void touch(int pages, int pause)
{
    char *memory = mmap(0, pages * 4096L, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * 4096L, MADV_NOHUGEPAGE);
    for (int page = 0; page < pages; page++) {
        memory[page * 4096L] = 1;
        for (int i = 0; i < pause; i++) sink++;
    }
    munmap(memory, pages * 4096L);
}
__attribute__((noipa)) void slow_faults(void) { touch(1000, 300000); }
__attribute__((noipa)) void fast_faults(void) { for (int i = 0; i < 49; i++) touch(1000, 0); }
int main(void) { slow_faults(); fast_faults(); }
"""


def folded(collector, **query):
    lines = collector.get("export/folded", **query).text.splitlines()
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}


def send(lab, collector, stacks):
    """Each of stacks is the periods of one stack's samples."""
    recording = crafted.Recording()
    recording.comm(1, "a")
    recording.mmap(1, BASE, "/bin/a")
    for offset, periods in enumerate(stacks, 0x1000):
        for period in periods:
            recording.sample(1, [BASE + offset], period=period)
    lab.agent("alpha").import_file(recording.write(lab.directory / "perf.data"), to=collector)


@pytest.mark.parametrize("stacks, weights", [
    ([[10_101_010] * 2, [10_101_010] * 4], [2, 4]),
    ([[1] * 3, [1]], [3, 1]),
    ([[2**60] * 3, [2**60] * 2], [3, 2]),
    ([[1000], [3000]], [5, 15]),
    ([[2], [1]], [2, 1]),
    ([[1], [10**12]], [1, 200_000])])
def test_folded_weights(lab, collector, stacks, weights):
    send(lab, collector, stacks)
    assert list(folded(collector).values()) == weights
    assert list(folded(collector, weight="samples").values()) == list(map(len, stacks))
    assert list(folded(collector, weight="period").values()) == list(map(sum, stacks))


def test_many_light_stacks_neither_vanish_nor_grow(lab, collector):
    chance = random.Random(1)
    stacks = [[10**9] * 10, *([chance.randrange(1, 30_000)] for _ in range(5000))]
    send(lab, collector, stacks)
    weights = list(folded(collector).values())
    assert len(weights) == len(stacks) and all(weights)
    assert weights[0] / sum(weights) == pytest.approx(10**10 / sum(map(sum, stacks)), abs=1e-4)


def test_folded_stacks_of_a_frequency_agree_with_perf(collector, agent, perf, tmp_path):
    program = build_c(tmp_path / "faults", UNEVEN_FAULTS)
    agent.record("-e", "page-faults", "-F", 997, to=collector, command=[program])
    perf.processes.run(["tar", "xf", collector.download(tmp_path / "tar", "export/symbols.tar"),
                        "-C", perf.buildid_dir])
    [rows] = perf.report(collector.download(tmp_path / "perf.data")).values()
    leaves = Counter()
    for stack, weight in folded(collector).items():
        leaves[stack.split(";")[-1]] += weight
    share = leaves["fast_faults"] / leaves.total()
    assert share > 0.8
    assert share == pytest.approx(
        rows["fast_faults"].period / sum(row.period for row in rows.values()), abs=1e-4)


def test_the_page_judges_noise_by_a_frames_own_samples(processes, tmp_path):
    def tree(samples, period):
        """1,000 samples and a period of 1,000, of which the first frame has so much."""
        return {"frames": [{"name": "a"}, {"name": "b"}],
                "nodes": [[0, 0, samples, period], [0, 1, 1000 - samples, 1000 - period]]}

    # 40% against 50%: of 400 and 500 samples that is a change, and of 4 and 5 it is not.
    pairs = [[tree(400, 400), tree(500, 500)], [tree(4, 400), tree(5, 500)]]
    (tmp_path / "noise.ts").write_text(f"""
        import {{ mergeTrees }} from "{ROOT}/collector/api/web/flame/merge";
        import {{ buildTree }} from "{ROOT}/collector/api/web/flame/tree";
        console.log(JSON.stringify({json.dumps(pairs)}.map(
            ([here, there]) => mergeTrees(buildTree(here), buildTree(there)).isNoise(1))));""")
    processes.run(["esbuild", "--bundle", "--outfile=noise.js", "noise.ts"], cwd=tmp_path)
    node = processes.run([machine.require_program("node"), tmp_path / "noise.js"])
    assert json.loads(node.stdout) == [False, True]
