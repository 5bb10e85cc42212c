"""From the last commit to a Debian 12 that has nothing but its required packages."""

import re

import pytest

from harness.debian import APT, LONG, System, build_packages, clone, fresh_debian
from harness.installed import check_life_cycle


def archive(lab):
    build = lab.new_directory("dist")
    lab.processes.run(["meson", "setup", build, clone(lab)], timeout=LONG)
    lab.processes.run(["meson", "dist", "-C", build, "--no-tests"], timeout=LONG)
    tarball, = build.glob("meson-dist/perfleet-*.tar.xz")
    source = lab.new_directory("archive")
    lab.processes.run(["tar", "-xf", tarball, "-C", source, "--strip-components=1"])
    return source


@pytest.fixture
def system(lab):
    return System(lab, fresh_debian(lab), online=True)


@pytest.mark.parametrize("source, version", [(archive, r"[\d.]+"), (clone, r"[\d.]+\+git\d{14}")])
def test_packages(lab, system, perf, source, version):
    packages = build_packages(lab, source(lab))
    assert re.fullmatch(version, packages.field("perfleet-agent", "Version"))
    packages.check_with_lintian()

    system.run(f"{APT} update; {APT} install {system.put(packages['perfleet-agent'])}")
    installed = system.run("dpkg-query -W").stdout
    assert not re.search("libmicrohttpd|libpq|libarchive|libprotobuf|python|nodejs", installed)
    system.run("perfleet-agent record --spool /tmp/spool -- true")

    debs = " ".join(system.put(packages[name]) for name in packages.names())
    system.run(f"{APT} install curl {debs}")
    system.online = False
    check_life_cycle(system, packages, perf)


def test_quickstart(lab, system):
    lab.processes.run(["cp", "-r", archive(lab), system.path("/root/perfleet")])
    alpha, beta = system.run("/root/perfleet/deploy/quickstart").stdout.split("Report of beta")
    assert "count_by_division" in alpha and "bubble_sort" in beta
    assert system.path("/root/perfleet/build/quickstart/perf.data").stat().st_size
