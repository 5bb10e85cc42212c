"""One build of the Debian packages, installed over a throw-away copy of this machine."""

import re
from pathlib import Path

import pytest

from harness import ROOT
from harness.debian import NAMES, System, build_packages
from harness.installed import check_life_cycle, with_collector

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def packages(module_lab):
    """Unoptimised and without debug information, to save time."""
    return build_packages(module_lab, DEB_BUILD_OPTIONS="noopt noautodbgsym",
                          DEB_CFLAGS_APPEND="-g0", DPKG_DEB_COMPRESSOR_LEVEL="0")


@pytest.fixture
def system(lab, packages):
    system = System(lab, Path("/"))
    system.run(f"dpkg --purge {' '.join(packages.names())}")
    debs = " ".join(system.put(packages[name]) for name in packages.names())
    system.run(f"dpkg --no-triggers --install {debs}")
    return system


def test_lintian_has_nothing_to_say(packages):
    packages.check_with_lintian()


def test_a_host_gets_nothing_of_the_collector(packages):
    agent, collector = (packages.depends(name) for name in NAMES)
    for library in ("libmicrohttpd", "libsqlite3", "libarchive", "libpq"):
        assert any(name.startswith(library) for name in collector), library
        assert not any(name.startswith(library) for name in agent), library
    assert not any(name.startswith("perfleet") for name in agent | collector)
    assert not any("perfleet-collector" in file for file in packages.files("perfleet-agent"))


def test_each_program_comes_with_its_manual_page_and_completion(packages):
    assert packages.names() == ["perfleet", *NAMES]
    for name in packages.names():
        assert {f"/usr/bin/{name}", f"/usr/share/man/man1/{name}.1.gz",
                f"/usr/share/bash-completion/completions/{name}"} <= packages.files(name)
    assert "/usr/share/perfleet/alerts.yml" in packages.files("perfleet-collector")


def test_each_package_has_the_manual_as_it_is_linked(packages):
    pages = {path.relative_to(ROOT / "docs") for path in (ROOT / "docs").rglob("*.*")}
    for name in packages.names():
        assert {f"/usr/share/doc/{name}/{page}" for page in pages} <= packages.files(name)


def test_build_depends_has_all_that_quickstart_installs(packages):
    """The .buildinfo lists what Build-Depends pulled in."""
    buildinfo, = packages.directory.glob("*.buildinfo")
    installed = set(re.findall(r"^ (\S+) \(= ", buildinfo.read_text(), re.MULTILINE))
    listed = re.findall(r"^[^#\s]+", (ROOT / "deploy/packages.txt").read_text(), re.MULTILINE)
    assert "meson" in listed and set(listed) <= installed


def test_only_the_collector_starts_unasked(system):
    assert system.run("systemctl is-enabled perfleet-collector").stdout == "enabled\n"
    assert system.run("systemctl is-enabled perfleet-agent", 1).stdout == "disabled\n"


def test_systemd_accepts_the_units_and_rates_them(system):
    system.run("""
        mkdir /etc/systemd/system/perfleet-agent.service.d
        cp /usr/share/perfleet/without-sys-admin.conf /etc/systemd/system/perfleet-agent.service.d
        """)
    for name, exposure in zip(NAMES, (45, 20)):
        assert name in system.run(f"id {name}").stdout
        assert name not in system.run(f"systemd-analyze verify --man=no {name}.service").stderr
        system.run(f"systemd-analyze security --offline=yes --threshold={exposure} {name}.service")


def test_every_commented_setting_is_known(system):
    system.run(r"""
        cd /etc/perfleet
        sed -i 's/^#\([a-z[]\)/\1/; s/0\.0\.0\.0/127.0.0.1/; /example\.org/d' *.ini
        openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=collector \
            -out cert.pem -keyout key.pem
        echo "read $(openssl rand -hex 16)" >tokens
        chown :perfleet-collector tokens key.pem
        chmod 640 tokens key.pem""")
    assert "listening on https://" in with_collector(system, "true").stderr
    assert "199 Hz" in system.run("perfleet-agent check --config /etc/perfleet/agent.ini").stdout


def test_data_outlives_an_upgrade_and_a_purge(system, packages, perf):
    check_life_cycle(system, packages, perf)


@pytest.mark.parametrize("arguments", [["--prefix"], ["one", "two"]])
def test_a_wrong_call_gets_the_usage(processes, arguments):
    assert "usage:" in processes.run([ROOT / "deploy/build-packages", *arguments], 2).stderr
