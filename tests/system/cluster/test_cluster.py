"""All tests that need a Kubernetes API server. They share one, since its start is dear: each
module *_cases.py of this folder is imported here, and must leave the server running."""

import re

import pytest

from deploy_cases import *  # noqa: F401, F403
from harness.cluster import Cluster
from watch_cases import *  # noqa: F401, F403

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(module_lab):
    return Cluster(module_lab)


def test_the_cluster_listens_only_on_loopback(cluster):
    servers = [process for process in cluster.processes.all if process.returncode is None]
    sockets = cluster.processes.run(["ss", "--no-header", "-tuanp"]).stdout.splitlines()
    own = [line for line in sockets if any(f"pid={server.pid}," in line for server in servers)]
    assert len(own) >= 3
    for line in own:
        assert re.search(r" 127\.0\.0\.1:\d+ +(127\.0\.0\.1:\d+|0\.0\.0\.0:\*) ", line)
