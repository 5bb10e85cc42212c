"""Managed frames and the agents' status of stacks on the web page, in Chromium."""

import pytest

from harness.page import ROW, flame_name
from harness.polyglot import NO_BPF, ODD_FILE, ODD_FUNCTION, OLD_JAVA, fill, send_jit_code


@pytest.fixture(scope="module")
def collector(module_lab):
    return fill(module_lab, module_lab.collector())


def own_shares(page):
    return {row[0]: row[1].split()[-1] for row in page.table("Functions")}


def test_the_interpreter_is_hidden_on_request(page, collector):
    page.open(collector, host="py-1")
    assert flame_name(page, 0.1, 2) == "Py_BytesMain"
    assert own_shares(page)["cold (/srv/app.py) [python]"] == "24.00%"

    page.press("Hide interpreter")
    assert page.state()["interpreter"] == "0"
    red, green, blue = page.pixel(page.find(".flames canvas"), 400, 2 * ROW + 2)
    assert green > max(red, blue)
    assert flame_name(page, 0.5, 2) == "<module> (/srv/app.py)"
    shares = own_shares(page)
    assert shares["cold (/srv/app.py) [python]"] == "28.00%"
    assert "_PyObject_Call python3.11" not in shares and "deflate libz.so.1" in shares
    assert f"{ODD_FUNCTION} ({ODD_FILE}) [python]" in shares and not page.all("main img")
    links = {link.get_attribute("download"): link.get_attribute("href")
             for link in page.all("a[download]")}
    assert "interpreter=0" in links["stacks.folded"] and "interpreter" not in links["perf.data"]

    page.press("hot (/srv/app.py)", "table")
    assert page.table("callers")[0][0] == "<module> (/srv/app.py) [python]"
    assert [(row[0], row[1].split()[-1]) for row in page.table("Source lines")] == [
        ("app.py:11 /srv/", "71.43%"), ("app.py:12 /srv/", "28.57%")]

    page.press("Hide interpreter")
    assert page.table("callers")[0][0] == "_PyObject_Call python3.11"


def test_language_is_a_filter(page, collector):
    page.open(collector)
    page.type("Filter", "language=")
    assert [text.split()[0] for text in page.texts("[role=option]")] == [
        "java", "kernel", "native", "python"]
    page.press("java", "[role=listbox]")
    assert "in 9 samples" in page.text(".summary")
    page.open(collector, host="native")
    assert "Hide interpreter" not in page.text()


def test_hosts_say_what_their_stacks_lack(page, lab):
    collector = lab.collector()
    for host, stacks in {"plain": NO_BPF, "legacy": OLD_JAVA, "earlier": None}.items():
        send_jit_code(collector, host, stacks)
    page.open(collector, view="hosts")
    assert "2 lacking frames" in page.text("nav")
    cells = {row[0]: row[6] for row in page.table("Hosts")}
    assert cells["earlier"] == "unknown"
    assert cells["plain"].startswith("from copies No BPF") and NO_BPF["missing"] in cells["plain"]
    assert cells["legacy"].startswith("walked in the kernel CPython 3.11.2 ")
    assert "HotSpot 1.8.0 in /opt/<b>" in cells["legacy"]
