"""Machines with hardware counters, for an agent that has tests/workloads/fake_pmu.c preloaded.

    pmu = FakePmu(tmp_path, "intel", running=25)
    agent.record("-e", "cycles", "-c", 1_000_000, command=..., env=pmu.env)
"""

import os
from pathlib import Path

from .programs import BUILD

BIG, ARM_BIG, SMALL, IBS = 4, 8, 10, 11
CPUS = range(os.cpu_count() or 1)
X86 = {"format/event": "config:0-7", "format/umask": "config:8-15", "format/ldlat": "config1:0-15"}
ARM = {"format/event": "config:0-15", "events/inst_retired": "event=0x0008"}
EVEN, ODD = (",".join(map(str, CPUS[first::2])) for first in (0, 1))
BIG_LITTLE = {"armv8_cortex_a72": {"type": ARM_BIG, "cpus": EVEN, **ARM},
              "armv8_cortex_a53": {"type": SMALL, "cpus": ODD, **ARM}}
MACHINES: dict[str, dict[str, dict[str, object]]] = {
    "intel": {"cpu": {"type": BIG, **X86}},
    "amd": {"cpu": {"type": BIG, **X86}, "ibs_op": {"type": IBS}},
    # The encodings are Alder Lake's.
    "intel-hybrid": {
        "cpu_core": {"type": BIG, "cpus": EVEN, **X86, "events/slots": "event=0x00,umask=0x4",
                     "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3"},
        "cpu_atom": {"type": SMALL, "cpus": ODD, **X86,
                     "events/mem-loads": "event=0xd0,umask=0x5,ldlat=3"}},
    "arm-6.1": BIG_LITTLE,
    "arm-6.6": BIG_LITTLE,
}


class FakePmu:
    """settings are the library's, in lower case and without PMU_, such as running=25."""

    def __init__(self, directory: Path, machine: str, **settings: int) -> None:
        self.sysfs = directory / f"sysfs-{machine}"
        self.log = directory / f"counters-{machine}"
        for pmu, files in MACHINES[machine].items():
            for name, content in files.items():
                path = self.sysfs / pmu / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{content}\n")
        self.env = {
            "LD_PRELOAD": str(BUILD / "tests/workloads/fake_pmu.so"),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
            "PMU_MACHINE": machine, "PMU_SYSFS": str(self.sysfs), "PMU_LOG": str(self.log),
            **{f"PMU_{name.upper()}": str(value) for name, value in settings.items()}}

    def opened(self) -> list[dict[str, int]]:
        """The hardware counters of a recording, without those that the agent tried on itself."""
        lines = [{key: int(value) for key, value in (word.split("=") for word in line.split())}
                 for line in self.log.read_text().splitlines()]
        return [line for line in lines if line["pid"] != 0]
