"""What the programs tell systemd, heard on a socket of the test's own."""

import signal
import socket
import uuid

import pytest

from harness import workload
from harness.processes import TIMEOUT


class Supervisor(socket.socket):
    def __init__(self):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        name = f"perfleet-test-{uuid.uuid4()}"
        self.bind(f"\0{name}")
        self.settimeout(TIMEOUT)
        self.env = {"NOTIFY_SOCKET": f"@{name}"}

    def hear(self):
        return dict(line.split("=", 1) for line in self.recv(4096).decode().splitlines())

    def assert_silent(self):
        self.setblocking(False)
        with pytest.raises(BlockingIOError):
            self.recv(4096)


@pytest.fixture
def supervisor():
    with Supervisor() as supervisor:
        yield supervisor


def test_collector_is_ready_once_it_listens(lab, supervisor):
    collector = lab.collector(env=supervisor.env)
    assert supervisor.hear() == {"READY": "1", "STATUS": f"listening on {collector.url}"}
    collector.stop()
    assert supervisor.hear() == {"STOPPING": "1"}


def test_agent_is_ready_once_it_records_and_follows_a_reload(lab, agent, supervisor, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("event = cpu-clock\nfrequency = 101\n")
    target = lab.processes.start_gated(workload("split", 0.1))
    recording = agent.start("record", "--config", config, "-p", target.pid, env=supervisor.env)
    news = supervisor.hear()
    assert news["READY"] == "1" and "101 Hz" in news["STATUS"]

    config.write_text("event = cpu-clock\nfrequency = 202\n")
    recording.signal(signal.SIGHUP)
    assert "202 Hz" in supervisor.hear()["STATUS"]
    recording.stop()
    assert supervisor.hear() == {"STOPPING": "1"}


def test_agent_that_cannot_record_is_never_ready(lab, agent, supervisor):
    target = lab.processes.start_gated(workload("split", 0.1))
    agent.record("-e", "cpu-clok", "-p", target.pid, env=supervisor.env, status=2)
    supervisor.assert_silent()


def test_a_recorded_command_speaks_for_itself(agent, supervisor):
    run = agent.record(command=["printenv", "NOTIFY_SOCKET"], env=supervisor.env)
    assert run.stdout.strip() == supervisor.env["NOTIFY_SOCKET"]
    supervisor.assert_silent()


def test_a_missing_supervisor_costs_only_a_warning(lab, tmp_path):
    collector = lab.collector(env={"NOTIFY_SOCKET": tmp_path / "gone"})
    collector.process.wait_for(r"warning: notifying systemd through \$NOTIFY_SOCKET")
    collector.get("/readyz")
