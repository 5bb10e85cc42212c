"""Fixtures of the system tests.

To share a recording between the tests of a module, build it in a module-scoped fixture from
module_lab, which has the same methods as lab.
"""

import glob
import os
import signal
import tempfile
from pathlib import Path

import pytest

from harness import AGENT, ROOT, SYSCALL_EVENT, machine
from harness.fleet import own_servers
from harness.lab import Lab
from harness.s3 import S3
from harness.ticker import Ticker

# A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """PostgreSQL and S3 take a download and a start of their own."""
    for item in items:
        if {"servers", "s3"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """PostgreSQL and S3 for the whole run. Take servers.fleet(), and leave them running."""
    with own_servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    name = os.environ.get("PERFLEET_BACKEND") or "embedded"
    assert name in ("embedded", "fleet"), "PERFLEET_BACKEND is embedded or fleet"
    if name == "fleet":
        Lab.new_fleet = request.getfixturevalue("servers").fleet
    return name


@pytest.fixture(scope="session")
def data_directory(backend):
    """For tests of the files of a single machine."""
    if backend != "embedded":
        pytest.skip("tests the data directory, which PERFLEET_BACKEND=fleet does not use")


@pytest.fixture
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def processes(lab):
    return lab.processes


@pytest.fixture
def collector(lab):
    return lab.collector()


@pytest.fixture
def agent(lab):
    return lab.agent("alpha")


@pytest.fixture
def perf(lab):
    return lab.perf()


@pytest.fixture(scope="session")
def corpus():
    """Recordings by other perf versions and machines, described in its expected.json."""
    directory = ROOT.parent / "shared/corpus"
    if not (directory / "expected.json").exists():
        pytest.skip(f"needs the recordings in {directory}")
    return directory


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """One server for the whole run. Take s3.bucket(), and leave the server running."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        store = S3(lab.processes, lab.new_directory("s3"))
        lab.callback(store.stop)
        yield store.start()


@pytest.fixture(scope="session")
def root():
    machine.require_root("kernel samples and other privileges")


@pytest.fixture(scope="session")
def tracefs():
    machine.require_tracepoint(SYSCALL_EVENT)
    return machine.TRACEFS


@pytest.fixture
def ticker(processes, tracefs):
    return Ticker(processes)


@pytest.fixture(scope="session")
def libfaketime():
    found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return found[0] if found else pytest.skip("needs libfaketime")


@pytest.fixture
def cgroup():
    with machine.own_cgroup() as cgroup:
        yield cgroup


@pytest.fixture
def user():
    with tempfile.TemporaryDirectory(prefix="perfleet-test-", dir="/tmp") as home:
        yield machine.User(Path(home))


@pytest.fixture
def user_agent(lab, user):
    """An agent without privileges. Give it user.command(workload(...))."""
    if machine.paranoid_level() > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")
    return lab.agent("alpha", spool=user.home / "spool", program=user.copy(AGENT), **user.options)
