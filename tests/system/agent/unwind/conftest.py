import contextlib
import os
import time

import pytest

from harness import wait_until
from harness.recorded_host import ROOMY, Host


class WarmHost(Host):
    """Until the agent has published a process's rules, the kernel copies its stacks, and only so
    many fit. How long that lasts depends on the load, so queries can leave that time out."""

    def __init__(self, lab, collector):
        super().__init__(lab, collector)
        self.window = {}

    @contextlib.contextmanager
    def warm(self, target, *args, mode="auto", load=lambda: None, samples=500):
        """Records a running process. The body starts once the kernel needs few copies."""
        recording = self.agent.start_recording("--call-graph", mode, *args, *ROOMY, "-p", target,
                                               "--chunk-seconds", 0.2, to=self.collector)
        if mode == "auto" and os.geteuid() == 0:
            self.wait_for_few_copies(0.01, samples, meanwhile=load)
            self.window = {"from": f"{time.time():.6f}"}
        yield
        recording.stop()

    def wait_for_samples(self, samples, load=lambda: None, **query):
        wait_until(lambda: load() or self.collector.samples(
            host=self.agent.host, **self.window, **query) >= samples, f"{samples} samples")

    def stacks(self, **query):
        return super().stacks(**self.window, **query)

    def event(self, **query):
        return super().event(**self.window, **query)

    def report(self, **query):
        return super().report(**self.window, **query)


@pytest.fixture(scope="module")
def shared_collector(module_lab):
    return module_lab.collector()


@pytest.fixture
def host(lab, shared_collector):
    return WarmHost(lab, shared_collector)
