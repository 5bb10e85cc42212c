"""The web page in Chromium, on a fleet whose every sample is known (harness/shop.py)."""

import csv
import gzip
import re
from collections import Counter
from urllib.parse import urlencode

import pytest
from selenium.webdriver.common.keys import Keys

from harness import shop
from harness.browser import Browser
from harness.page import ROW, cell, flame_name, heat_map, tooltip


@pytest.fixture(scope="module")
def collector(module_lab):
    return module_lab.collector()


@pytest.fixture(scope="module")
def fleet(module_lab, collector):
    """Each host's samples."""
    return shop.fill(module_lab, collector)


@pytest.fixture(scope="module")
def browser(module_lab):
    return Browser(module_lab)


@pytest.fixture
def page(browser, fleet):
    """The console must stay clean."""
    yield browser
    assert browser.complaints() == []


def on_cpu(fleet, hosts=None, span=(0, 1e9)):
    return [sample for host in hosts or fleet for sample in fleet[host]
            if sample.event == 0 and span[0] <= sample.ms < span[1]]


def names(sample):
    return [frame.partition("@")[0] for frame in sample.stack.split(";")]


def share(part, whole):
    return f"{100 * part / whole:.2f}%"


def samples_shown(page):
    return [int(count.replace(",", ""))
            for count in re.findall(r"in ([\d,]+) samples?", page.text(".summary"))]


def test_the_table_has_the_true_shares_and_sorts(page, collector, fleet):
    page.open(collector)
    samples = on_cpu(fleet)
    own = Counter(names(sample)[-1] for sample in samples)
    total = Counter(name for sample in samples for name in set(names(sample)))
    rows = page.table("Functions")
    assert {row[0].split()[0]: (row[1].split()[-1], row[2]) for row in rows} == \
        {name: (share(own[name], len(samples)), share(total[name], len(samples))) for name in total}
    assert rows[0][0] == "longest_match libz.so.1"

    page.press("Total", "th")
    assert page.table("Functions")[0][2] == "100.00%"
    page.press("Function", "th")
    page.press("Function", "th")
    assert [row[0].split()[0] for row in page.table("Functions")] == \
        sorted(total, key=str.lower, reverse=True)


def test_loss_and_cut_stacks_stand_beside_their_numbers(page, collector, fleet):
    page.open(collector)
    everyone, lossy = len(on_cpu(fleet)), len(on_cpu(fleet, ["web-3"]))
    cut = sum(sample.cut for sample in fleet["web-3"])
    assert page.texts(".summary .badge") == [f"{share(shop.LOST, everyone + shop.LOST)} lost",
                                             f"{share(cut, everyone)} of stacks cut"]
    assert page.texts(".lane-label .badge")[1:] == [f"{share(shop.LOST, lossy + shop.LOST)} lost"]
    page.press("web-1", ".lane-label")
    assert page.texts("main .badge") == []


def test_a_spike_shows_and_a_drag_selects_it(page, collector, fleet):
    page.open(collector)
    canvas = heat_map(page, "web-2")
    brightness = [sum(page.pixel(canvas, *cell(canvas, shop.BURST[0] + 20 + ms, shop.SECONDS)))
                  for ms in (0, -1000, 1000, -100, 100)]
    assert brightness[0] < min(brightness[1:]) / 2

    first, last = (cell(canvas, ms, shop.SECONDS) for ms in (shop.BURST[0], shop.BURST[1]))
    page.mouse(canvas, first, (last[0] + 5, last[1]))  # no hand drags straight up
    assert page.state() == {
        "from": "2026-01-02T14:04:00Z", "to": "2026-01-02T14:06:00Z", "event": "cpu-clock",
        "pick_host": "web-2", "pick_from": "2026-01-02T14:05:03.420Z",
        "pick_to": "2026-01-02T14:05:03.480Z"}
    assert samples_shown(page) == [len(on_cpu(fleet, ["web-2"], (63_420, 63_480)))]
    assert page.table("Functions")[0][0] == "rehash_all shop"

    page.press("Compare with the whole range")
    assert page.table("Changes")[0][0] == "rehash_all shop"


def test_a_drag_crosses_into_the_next_of_thin_columns(page, collector):
    page.open(collector, host="web-2", from_="2026-01-02T14:04:00Z", to="2026-01-02T14:14:00Z")
    canvas = heat_map(page, "web-2")
    page.mouse(canvas, cell(canvas, 10_960, 600), cell(canvas, 11_020, 600))
    assert (page.state()["pick_from"], page.state()["pick_to"]) == \
        ("2026-01-02T14:04:10.960Z", "2026-01-02T14:04:11.040Z")


def test_only_the_true_stalls_stand_out_and_a_lull_leads_to_its_wait(page, collector):
    page.open(collector)
    assert [re.match(r"(\S+) (\S+) .*(spike|lull)", text).groups()
            for text in sorted(page.texts(".outliers button"))] == \
        [("web-2", "14:05:03.420", "spike"), ("web-3", "14:05:25.700", "lull")]
    canvas = heat_map(page, "web-3")
    x, y = cell(canvas, shop.LULL[0], shop.SECONDS)
    assert page.pixel(canvas, x, y) == [255, 255, 255]

    page.mouse(canvas, (x, y + 2))
    page.press("What was waiting?")
    assert page.state()["event"] == "offcpu-time"
    assert page.table("Functions")[0][0] == "write_log shop"
    assert page.table("Functions")[0][1].startswith("50 ms")
    page.press("cpu-clock", "select")
    assert "cpu-clock in" in page.text(".summary")


def test_the_timeline_zooms_and_back_undoes_each_step(page, collector, fleet):
    page.open(collector)
    timeline = page.find('[aria-label^="Timeline"] canvas')
    per_second = timeline.rect["width"] / shop.SECONDS
    page.mouse(timeline, (30.25 * per_second, 20), (59.75 * per_second, 20))
    assert page.state() == {"from": "2026-01-02T14:04:30Z", "to": "2026-01-02T14:05:00Z"}
    page.press("web-2", ".lane-label")
    for hosts in [["web-2"], None]:
        assert samples_shown(page) == [len(on_cpu(fleet, hosts, (30_000, 60_000)))]
        page.back()
    assert samples_shown(page) == [len(on_cpu(fleet))]


def test_a_long_range_leads_to_the_heat_map(page, collector):
    page.open(collector, from_="2026-01-02T13:30:00Z", to="2026-01-02T14:30:00Z")
    assert len(page.all(".strip")) == 3
    strip = heat_map(page, "web-2")
    page.mouse(strip, (strip.rect["width"] * 35 / 60, 10))
    assert "14:05:03.420" in page.text(".outliers")


def test_group_by_offers_every_key_of_a_tree(page, collector, fleet):
    page.open(collector, event="offcpu-time")
    by = collector.get("openapi.json").json()["paths"]["/api/v1/tree"]["get"]["parameters"][0]
    options = page.all("[aria-label='Group by'] option")
    assert [option.get_attribute("value") or by["schema"]["default"] for option in options] == \
        by["schema"]["anyOf"][0]["enum"]
    assert [option.text for option in options[:3]] == ["command", "host", "process"]


def test_the_flame_graph_zooms_searches_and_inverts(page, collector, fleet):
    page.open(collector)
    samples = on_cpu(fleet)
    rendering = sum("render_page" in sample.stack for sample in samples)
    assert [flame_name(page, 0.75, row) for row in range(6)] == \
        ["all", "shop", "main", "event_loop", "handle_request", "render_page"]
    assert f"Total {share(rendering, len(samples))}" in tooltip(page)

    flames = page.find(".flames canvas")
    page.mouse(flames, (0.75 * flames.rect["width"], 5.5 * ROW))
    page.visit(page.driver.current_url)
    assert [flame_name(page, x, 6) for x in (0.01, 0.99)] == ["deflate", "expand_template"]

    flames = page.find(".flames canvas")
    before = page.pixel(flames, 2, 6.5 * ROW)
    page.type("Search", "^(deflate|longest)")
    deflating = sum("deflate" in sample.stack for sample in samples)
    page.until(lambda: f"{share(deflating, len(samples))} match" in page.text(".tools"))
    assert page.pixel(flames, 2, 6.5 * ROW) == page.pixel(flames, 2, 7.5 * ROW) != before
    assert [row[0].split()[0] for row in page.table("Functions")] == ["longest_match", "deflate"]

    page.press("Invert")
    page.press("Wide")
    assert page.find(".flames canvas").rect["width"] > 1100
    assert [flame_name(page, 0.02, row) for row in (1, 2, 3)] == \
        ["SHA256_Update", "verify_token", "authorize"]


def test_callers_and_callees(page, collector, fleet):
    page.open(collector)
    page.press("malloc", "table")
    callers = Counter(names(sample)[-2] for sample in on_cpu(fleet) if "malloc" in sample.stack)
    assert [(row[0].split()[0], row[1].split()[-1]) for row in page.table("callers")] == \
        [(name, share(count, callers.total())) for name, count in callers.most_common()]
    page.press("expand_template", '[aria-label="callers"]')
    assert [row[0].split()[0] for row in page.table("callees")] == \
        ["escape_html", "malloc", "(itself)"]
    page.press("Filter by it")
    assert samples_shown(page) == [sum("expand_t" in sample.stack for sample in on_cpu(fleet))]


def test_filters_complete(page, collector, fleet):
    page.open(collector)
    page.type("Filter", "ver")
    assert page.texts("[role=option] .name") == ["version", "verify_token"]
    page.type(None, Keys.TAB)
    assert page.texts("[role=option] .name") == ["2.0", "2.1"]
    page.type(None, Keys.DOWN, Keys.ENTER)
    assert page.state() == {"match": 'version="2.0"'}
    assert samples_shown(page) == [len(on_cpu(fleet, ["web-2", "web-3"]))]
    page.type(None, "rehash")
    page.press("rehash_all", "[role=listbox]")
    assert samples_shown(page) == [40]


def test_filters_as_people_type_them(page, collector, fleet):
    page.open(collector, lanes=0)
    for typed in ["host=web-2", ' host = "web-2" ', "host==web-2", "host=*-2", "host=~web-[2]",
                  '{env="prod", host="web-2"}', "host=web-2, env=prod",
                  "host\u00a0=\u201cweb-2\u201d"]:
        page.paste("Filter", typed)
        assert samples_shown(page) == [len(on_cpu(fleet, ["web-2"]))], typed
        page.back()
    page.type("Filter", "web-2")
    page.type(None, Keys.ENTER)
    assert page.state()["match"] == 'host="web-2"'


def test_times_as_people_type_them(page, collector):
    page.open(collector, lanes=0, host="nobody")
    around = ("2026-01-02T14:02:30Z", "2026-01-02T14:07:30Z")
    minute = ("2026-01-02T14:04:00Z", "2026-01-02T14:05:00Z")
    spellings = {
        "14:05": around, "14:04 to 14:05": minute, " Around 2:05 PM ": around,
        "14:04-14:05": minute, "2026/1/2 14:05": around, "2026-01-02 14:04 – 14:05": minute,
        "2026-01-02T15:05:00+01:00": around, "1767362640 .. 1767362700": minute,
        "1767362700000": around, "2026-01-02": ("2026-01-02T00:00:00Z", "2026-01-03T00:00:00Z"),
        "2026-01-01 23:59 to 00:01": ("2026-01-01T23:59:00Z", "2026-01-02T00:01:00Z"),
        "last 2 hours": ("now-2h", None), "1h30m": ("now-90m", None),
    }
    for typed, expected in spellings.items():
        page.paste("Time range", typed)
        assert (page.state()["from"], page.state().get("to")) == expected, typed
    for typed in ["02/01/2026", "2026-02-30 14:05", "25:00", "2026-01-02 to 2026-01-01"]:
        page.paste("Time range", typed)
        assert "Try 14:05" in page.text("[role=alert]"), typed
    assert "No samples match. The collector holds 2026-01-02 14:04 to 14:06" in page.text()


def test_times_are_local_until_utc_is_chosen(page, collector):
    page.command("Emulation.setTimezoneOverride", timezoneId="Asia/Kolkata")
    try:
        page.open(collector)
        page.paste("Time range", "19:35")
        assert page.state()["from"] == "2026-01-02T14:02:30Z"
        assert "19:35:03.420" in page.text(".outliers")
        page.press("GMT+5:30")
        assert "14:05:03.420" in page.text(".outliers")
    finally:
        page.command("Emulation.setTimezoneOverride", timezoneId="")


@pytest.mark.parametrize("match, versus, base_hosts", [
    ('host="web-1"', "host=web-2", ["web-2"]),
    ('version="2.1"', "version=2.0", ["web-2", "web-3"])])
def test_comparing_hosts_and_label_values(page, collector, fleet, match, versus, base_hosts):
    page.open(collector, view="compare", match=match)
    assert "The baseline has no samples" in page.text()
    page.paste("Baseline filter", versus)
    sides = on_cpu(fleet, ["web-1"]), on_cpu(fleet, base_hosts)
    assert samples_shown(page) == [len(side) for side in sides]
    now, before = (share(sum("escape_html" in s.stack for s in side), len(side)) for side in sides)
    assert page.table("Changes")[0][:3] == ["escape_html shop", before, now]


def test_comparing_two_times(page, collector, fleet):
    page.open(collector, view="compare", host="web-1")
    timeline = page.find('[aria-label^="Timeline"] canvas')
    per_second = timeline.rect["width"] / shop.SECONDS
    page.mouse(timeline, (60.25 * per_second, 20), (119.75 * per_second, 20))
    page.press("the baseline", "select")
    page.mouse(timeline, (0.25 * per_second, 20), (59.75 * per_second, 20))
    assert samples_shown(page) == [len(on_cpu(fleet, ["web-1"], span))
                                   for span in [(60_000, 120_000), (0, 60_000)]]
    assert page.table("Changes")[0][0] == "escape_html shop"

    flames = page.find(".flames canvas")
    assert flame_name(page, 0.75, 7) == "escape_html"
    red, _, blue = page.pixel(flames, 0.75 * flames.rect["width"], 7 * ROW + 1)
    assert red > blue + 80
    assert flame_name(page, 0.5, 5) == "price_basket"
    red, _, blue = page.pixel(flames, 0.5 * flames.rect["width"], 5 * ROW + 1)
    assert blue > red
    assert flame_name(page, 0.5, 2) == "main" and "within sampling noise" in tooltip(page)


def test_the_job_with_the_keyboard_alone(page, collector):
    def tab_to(label):
        for _ in range(60):
            focused = page.driver.switch_to.active_element
            if (focused.get_dom_attribute("aria-label") or "").startswith(label):
                return
            focused.send_keys(Keys.TAB)
        pytest.fail(f"Tab never reaches {label}")

    page.open(collector, search="rehash", host="web-2")
    tab_to("Heat map of web-2")
    page.type(None, Keys.PAGE_DOWN * 6, Keys.RIGHT * 3, Keys.UP * 21, Keys.SHIFT, Keys.UP * 2)
    assert "14:05:03.420 to 14:05:03.480" in tooltip(page)
    page.type(None, Keys.ENTER)
    tab_to("Flame graph")
    page.type(None, Keys.DOWN * 8)
    assert tooltip(page).startswith("rehash_all")
    page.prefer(motion="no-preference")
    page.type(None, Keys.UP * 3, Keys.RIGHT, Keys.ENTER)
    page.until(lambda: flame_name(page, 0.01, 6) == "deflate")
    page.prefer()
    page.type(None, Keys.ESCAPE, "/")
    assert "zoom" not in page.state()
    assert page.driver.switch_to.active_element == page.find("[type=search]")


def test_downloads_hold_the_selection(page, collector, fleet, perf):
    page.open(collector)
    page.press("web-2", ".outliers")
    expected = len(on_cpu(fleet, ["web-2"], (63_420, 63_480)))
    files = [link.get_dom_attribute("download") for link in page.all("a[download]")]
    assert len(files) == 7
    for file in files:
        page.press("Download")
        page.press(file)
        page.downloaded(file)

    def read(file):
        return (page.downloads / file).read_bytes()

    perf.processes.run(["tar", "xf", page.downloads / "symbols.tar", "-C", perf.buildid_dir])
    in_perf = perf.samples_by(page.downloads / "perf.data", "sym")
    assert (sum(in_perf.values()), in_perf["rehash_all"]) == (expected, 40)
    assert sum(int(line.split()[-1]) for line in read("stacks.folded").splitlines()) == expected
    report = csv.DictReader(read("report.csv").decode().splitlines())
    assert sum(int(row["samples"]) for row in report) == expected
    for content in [gzip.decompress(read("profile.pb.gz")),
                    *map(read, ["flamegraph.svg", "firefox.json"])]:
        assert b"rehash_all" in content


def test_themes_follow_the_system_and_the_button(page, collector):
    def brightness():
        canvas = heat_map(page, "web-3")
        idle = page.pixel(canvas, *cell(canvas, shop.LULL[0], shop.SECONDS))
        paper = re.findall(r"\d+", page.find("body").value_of_css_property("background-color"))
        return [sum(map(int, color[:3])) > 384 for color in (idle, paper)]

    page.open(collector)
    page.prefer("dark")
    page.until(lambda: brightness() == [False, False])
    page.press("Light")
    page.open(collector)
    assert brightness() == [True, True]
    page.press("Dark")
    page.prefer("light")
    page.until(lambda: brightness() == [True, True])


def test_a_damaged_link_says_what_is_wrong(page, collector, fleet):
    page.open(collector, from_="soon", zoom="?", sort="x", lanes="-1", view="x", search="(")
    assert "from=soon" in page.text("[role=alert]")
    assert samples_shown(page) == [len(on_cpu(fleet))]
    for query in [{"match": "host=="}, {"focus": "("}, {"by": "x"}]:
        page.open(collector, **query)
        assert collector.get("tree", status=400, **query).error in page.text("[role=alert]")
        complaints = page.complaints()
        assert complaints, query
        for complaint in complaints:
            assert urlencode(query) in complaint and "status of 400" in complaint
    page.open(collector, event="cpu-clok")
    assert "did you mean 'cpu-clock'" in page.text()
