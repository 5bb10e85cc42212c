import pytest

from harness.recorded_host import Host


@pytest.fixture(scope="module")
def shared_collector(module_lab):
    return module_lab.collector()


@pytest.fixture
def host(lab, shared_collector):
    return Host(lab, shared_collector)
