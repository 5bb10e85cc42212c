"""Runs the real programs for the system tests. conftest.py offers these as fixtures."""

from .agent import Agent
from .collector import Collector, Response
from .machine import User
from .perf import Perf
from .processes import Process, Processes, free_port, wait_until
from .programs import AGENT, BUILD, COLLECTOR, ROOT, SYSCALL_EVENT, workload

__all__ = [
    "AGENT", "BUILD", "COLLECTOR", "ROOT", "SYSCALL_EVENT", "Agent", "Collector", "Perf", "Process",
    "Processes", "Response", "User", "free_port", "wait_until", "workload",
]
