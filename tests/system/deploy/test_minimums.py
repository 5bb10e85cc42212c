"""Cheap checks that the agent and the client need nothing later than docs/guide/building.md says.
The compiler checks GLib, and `tests/run oldest` really builds with the old libraries."""

import json
import re

from harness import BUILD, ROOT
from harness.machine import require_conda
from harness.programs import PLAIN_AGENT

TABLE = (ROOT / "docs/guide/building.md").read_text()
CURL_NAME = re.compile(r"\b(?:CURL|curl_)\w+")


def curl_names(files):
    return {name for file in files for name in CURL_NAME.findall(file.read_text())}


def test_the_headers_of_the_oldest_libcurl_have_every_name_that_is_used():
    used = curl_names(file for folder in ("agent", "client", "shared")
                      for file in (ROOT / folder).rglob("*.[ch]"))
    known = curl_names(require_conda("libcurl=7.76.0").glob("include/curl/*.h"))
    assert "curl_easy_perform" in used and used - known == set()


def test_no_function_is_of_a_later_glibc(processes):
    symbols = processes.run(["nm", "-D", PLAIN_AGENT, BUILD / "client/perfleet"]).stdout
    used = re.findall(r"(\w+)@GLIBC_2\.(\d+)", symbols)
    assert used and [name for name, minor in used if int(minor) > 34] == []


def test_meson_needs_nothing_of_the_collector_and_no_later_meson(lab):
    build = lab.new_directory("build")
    said = lab.processes.run(["meson", "setup", build, ROOT, "-Dcollector=false",
                              "-Dnode_modules=/missing", "--fatal-meson-warnings"]).stdout
    assert "libbpf" in said and not re.search("sqlite|libpq|microhttpd|esbuild|proto", said)
    installed = json.loads((build / "meson-info/intro-installed.json").read_text()).values()
    assert {path for path in installed if "/bin/" in path} == {
        "/usr/local/bin/perfleet", "/usr/local/bin/perfleet-agent"}


def test_every_library_has_its_minimum_in_meson_and_in_the_manual():
    files = [file for folder in ("agent", "client", "collector", "shared")
             for file in (ROOT / folder).rglob("meson.build")]
    needs = {need for file in files for need in re.findall(
        r"\bdependency\('([^']+)'(?:, version: '>= ([^']+)')?", file.read_text())}
    assert ("glib-2.0", "2.68") in needs
    assert {(name, version) for name, version in needs
            if f"| `{name}` | {version} |" not in TABLE} == {("threads", "")}
