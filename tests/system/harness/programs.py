"""Where the programs under test and the workloads are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PERFLEET_BUILD", ROOT / "build")).resolve()
AGENT = BUILD / "agent/perfleet-agent"
CLIENT = BUILD / "client/perfleet"
COLLECTOR = BUILD / "collector/perfleet-collector"

# A build of the agent and the collector without sanitizers, where tests/run has made one.
PLAIN_BUILD = Path(os.environ.get("PERFLEET_PLAIN_BUILD", BUILD)).resolve()
PLAIN_AGENT = PLAIN_BUILD / "agent/perfleet-agent"
PLAIN_COLLECTOR = PLAIN_BUILD / "collector/perfleet-collector"

# The tracepoint that the workloads syscalls and churn hit a known number of times.
SYSCALL_EVENT = "syscalls:sys_enter_getsid"


def workload(name: str, *args: object) -> list[str]:
    """The command line of tests/workloads/NAME.c, whose first comment explains its arguments."""
    return [str(BUILD / "tests/workloads" / name), *map(str, args)]
