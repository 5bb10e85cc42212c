"""Waits, threads and fields on the web page, on a fleet whose every sample is known."""

import re
import struct
from datetime import datetime
from urllib.parse import parse_qs

import pytest
from selenium.webdriver.common.keys import Keys

from harness import crafted, shop
from harness.page import ROW, cell, flame_name, heat_map, tooltip
from harness.waits import (CONDITION, DISK, LOCK, MS, NETWORK, PREEMPTED, RUNQUEUE, SECOND,
                           START, THROTTLED, US, WaitStream, at)

SECONDS = 10
LANE = 22  # in pixels
RANGE = {"from_": "2026-01-02T14:05:00Z", "to": "2026-01-02T14:05:10Z"}
STALL = {"pick_from": "2026-01-02T14:05:04.500Z", "pick_to": "2026-01-02T14:05:05.500Z"}
SERVE = "main;run_worker;handle_request;"
STUCK = shop.HTML_COMMAND


def stalled_shop():
    """From 4 s to 6 s, four workers queue for a lock. The refresher holds it while it waits for
    the database, which writes to its disk a hundred times. Five threads of a pool have no work."""
    stream = WaitStream("web-1", SECONDS, clock_ns=50 * MS)
    database = stream.thread("database", 30, born=3950 * MS, exits=6001 * MS)
    for start in range(3970 * MS, 5970 * MS, 20 * MS):
        stream.wait(database, start, start + 15 * MS, "main;write_journal;" + DISK)
    waker = stream.thread("refresher", 10, 20, born=3950 * MS, exits=6001 * MS)
    stream.wait(waker, 3990 * MS, 5980 * MS, "main;refresh;fetch_prices;" + NETWORK, waker=database)
    for number in range(1, 5):
        worker = stream.thread(f"worker-{number}", 10, 10 + number)
        stream.run(worker, 0, 4 * SECOND, SERVE + "render_page")
        stream.wait(worker, 4 * SECOND + number * US, 6 * SECOND + number * MS,
                    SERVE + "price_basket;" + LOCK, waker=waker)
        stream.run(worker, 6010 * MS, SECONDS * SECOND, SERVE + "render_page")
        waker = worker
    for tid in range(21, 26):
        stream.wait(stream.thread("pool", 10, tid), 0, None, "main;run_pool;next_job;" + CONDITION)
    return stream


def stuck_host():
    stream = WaitStream("web-2", SECONDS, chunk_ns=SECONDS * SECOND)
    stream.wait(stream.thread(STUCK, 10), 0, None, "main;stuck_request;" + DISK)
    return stream


def throttled_host():
    """Its thread is throttled from 1 s to 2 s, and then on the run queue for half a second."""
    stream = WaitStream("web-3", SECONDS, clock_ns=50 * MS)
    thread = stream.thread("reports", 10)
    stream.run(thread, 0, SECOND, "main;build_report")
    stream.wait(thread, SECOND, 2 * SECOND, "main;build_report;" + PREEMPTED, THROTTLED)
    stream.wait(thread, 2 * SECOND, 2500 * MS, "main;build_report;" + PREEMPTED, RUNQUEUE)
    stream.run(thread, 2500 * MS, SECONDS * SECOND, "main;build_report")
    return stream


def host_without_waits():
    """Most cells of its heat map are empty, and from 4 s to 6 s all are."""
    stream = WaitStream("web-4", SECONDS, clock_ns=60 * MS, waits=False)
    thread = stream.thread("cron", 10)
    stream.run(thread, 0, 4 * SECOND, "main;work")
    stream.run(thread, 6 * SECOND, SECONDS * SECOND, "main;work")
    return stream


@pytest.fixture(scope="module")
def collector(module_lab):
    collector = module_lab.collector()
    for stream in stalled_shop(), stuck_host(), throttled_host(), host_without_waits():
        stream.send(collector)
    return collector


def lanes(page):
    """The commands of the lanes that are in sight."""
    return page.texts(".names .name")


def lane_place(page, comm, seconds):
    """The canvas, and a place on it. The lanes must show the whole range."""
    canvas = page.find(".spans canvas")
    row = lanes(page).index(comm)
    return canvas, (seconds / SECONDS * canvas.rect["width"], (row + 0.5) * LANE)


def seconds_in(time):
    return datetime.fromisoformat(time).timestamp() - START / SECOND


def chain(page):
    return page.texts(".chain > li")


def stack(page):
    return page.texts("[aria-label=Stack] .name")


def swatch(page, state):
    color = page.script(
        "return getComputedStyle([...document.querySelectorAll('.states .state')]"
        ".find(one => one.textContent === arguments[0]).firstChild).backgroundColor", state)
    return [int(part) for part in re.findall(r"\d+", color)]


def test_a_gap_in_the_heat_map_leads_to_the_wait_and_to_who_caused_it(page, collector):
    page.open(collector, **RANGE)
    canvas = heat_map(page, "web-1")
    page.mouse(canvas, cell(canvas, 4500, SECONDS), cell(canvas, 5490, SECONDS))
    assert "no samples" in page.text(".placeholder")
    page.press("What was waiting?")
    assert page.table("Waits")[:2] == [
        ["price_basket shop", "lock", "4 s 69.57%", "446 ms", "refresher and 3 more",
         "2 s by worker-4 →"],
        ["fetch_prices shop", "network", "1 s 17.39%", "110 ms", "database",
         "1.99 s by refresher →"]]
    assert "next_job" not in page.text("main")
    page.press("Show idle waits")
    # The pool waited the most, but no more than it usually does.
    assert page.table("Waits")[3][:4] == ["next_job shop", "lock", "5 s 46.51%", "5 s"]
    page.back()

    page.press("2 s by worker-4")
    assert chain(page) == [
        "worker-4 14 waited 2 s for a lock in price_basket",
        "Behind 3 more threads that waited in the same place",
        "Woken by refresher 20, which waited 1.99 s for the network in fetch_prices",
        "Woken by database 30, which waited 1.47 s of those 1.98 s for the disk in write_journal",
        "Show the longest of these waits"]
    assert stack(page) == ["price_basket", "handle_request", "run_worker", "main"]
    page.press("It called pthread_mutex_lock")
    assert "futex_wait" in page.texts("[aria-label=Callees] .name")
    page.press("Behind 3")
    assert [re.search(r"worker-\d", text)[0] for text in chain(page)[:4]] == \
        ["worker-4", "worker-3", "worker-2", "worker-1"]
    page.press("Woken by database")
    page.visit(page.driver.current_url)
    assert stack(page) == ["write_journal", "main"]


def test_the_function_table_agrees_with_the_report(page, collector):
    page.open(collector, event="offcpu-time", **RANGE)
    report = collector.report(event="offcpu-time", idle=0, by="dso,symbol", limit=0)
    assert {row[0]: (row[1].split()[-1], row[2]) for row in page.table("Functions")} == {
        f"{row['symbol']} {row['dso']}": tuple(
            f"{100 * row[key] / report['period']:.2f}%" for key in ("self", "total"))
        for row in report["rows"]}
    assert page.table("Functions")[0][0] == "stuck_request shop"


def test_a_stuck_thread_reads_one_throughout(page, collector):
    page.open(collector, event="offcpu-time", host="web-2", from_=at(SECOND), to=at(3 * SECOND))
    assert page.table("Waits")[0][:3] == ["stuck_request shop", "disk", "2 s 100.00%"]
    assert not page.all(".outliers button")
    assert page.texts(".lane-label .muted")[:2] == \
        ["mean 1 thread waiting", "peak 1 thread waiting"]
    page.press("wall-time", "select")
    assert page.texts(".lane-label .muted")[:2] == ["mean 1 thread", "peak 1 thread"]
    page.press("Threads", "nav")
    assert lanes(page) == [STUCK]
    assert chain(page) == [f"{STUCK} 10 had waited 10 s for the disk in stuck_request",
                           "The wait had not ended when the data stops."]
    page.press("Show the whole wait")
    assert page.state()["pick_to"] > RANGE["to"]


def test_a_few_stalled_threads_stand_out_among_many_that_always_wait(page, lab):
    busy, stream = lab.collector(), WaitStream("app", seconds=60, chunk_ns=30 * SECOND)
    stream.run(stream.thread("app", 10), 0, SECOND, "main;work")
    for tid in range(11, 21):
        stream.wait(stream.thread("reader", 10, tid), 0, None, "main;read_request;" + NETWORK)
    for tid in 21, 22:
        stream.wait(stream.thread("writer", 10, tid), 20 * SECOND, 22 * SECOND, "main;save;" + DISK)
    stream.send(busy)
    page.open(busy)
    page.press("What was waiting?")
    assert page.texts(".outliers button") == ["app 14:05:20.000 1.2× wait, 2 s"]
    page.press("app", ".outliers")
    assert [(row[0], row[3]) for row in page.table("Waits")] == \
        [("save shop", "0"), ("read_request shop", "20 s")]


def test_a_host_without_waits_says_so(page, collector):
    page.open(collector, **RANGE)
    assert [text for text in page.texts(".outliers button") if "web-4" in text] == \
        ["web-4 14:05:03.980 lull, 2.08 s"]
    page.press("web-4", ".outliers")
    for step in "What was waiting?", "Threads":
        page.press(step)
        assert re.fullmatch(".?web-4.* not record waits.*--trace-offcpu.?", page.text(".notice"))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_lanes_have_the_colours_of_the_legend(page, collector, theme):
    page.prefer(theme)
    page.open(collector, view="threads", **RANGE)
    places = {"running": ("worker-1", 3), "lock": ("worker-1", 5), "network": ("refresher", 5),
              "disk": (STUCK, 5), "runqueue": ("reports", 2.25)}
    for state, place in places.items():
        canvas, (x, y) = lane_place(page, *place)
        assert page.pixel(canvas, x, y + 8) == swatch(page, state), state
    assert len({tuple(swatch(page, state)) for state in places}) == len(places)
    canvas, (x, y) = lane_place(page, "reports", 1.5)
    stripes = [page.pixel(canvas, x + offset, y + 8) for offset in range(8)]
    assert swatch(page, "throttled") in stripes and len(set(map(tuple, stripes))) > 1
    page.prefer()


def test_lanes_hide_idle_threads_and_take_pointing_clicks_and_drags(page, collector):
    page.open(collector, view="threads", **RANGE)
    assert lanes(page) == [STUCK, "worker-4", "worker-3", "worker-2", "worker-1", "refresher",
                           "reports", "database", "cron"]
    page.mouse(*lane_place(page, "refresher", 5), press=False)
    assert tooltip(page).splitlines() == [
        "refresher 20 of process 10 on web-1", "waited 1.99 s for the network in fetch_prices",
        "Woken by database 30", "14:05:03.990 to 14:05:05.980"]
    page.mouse(*lane_place(page, "reports", 1.5))
    assert chain(page) == ["reports 10 waited 1 s for its cgroup's CPU quota in build_report",
                           "What used the CPU?"]

    canvas, start = lane_place(page, "database", 5)
    page.mouse(canvas, start, lane_place(page, "database", 7)[1])
    assert [seconds_in(page.state()[end]) for end in ("pick_from", "pick_to")] == \
        pytest.approx([5, 7], abs=0.03)
    assert stack(page) == ["build_report", "main"]
    page.press("Show 5 idle threads")
    assert lanes(page).count("pool") == 5
    page.press("What used the CPU?")
    assert page.table("Functions")[0][:2] == ["build_report shop", "1 s 100.00%"]


def test_the_chain_adds_the_lanes_that_a_filter_hides(page, collector):
    page.open(collector, view="threads", match='comm="worker-1"', **RANGE)
    # Each waker's lane is asked for after the last has come, so the page is at rest in between.
    page.until(lambda: len(lanes(page)) >= 3, "the wakers' lanes")
    assert lanes(page) == ["worker-1", "refresher", "database"]
    page.mouse(*lane_place(page, "refresher", 5))
    assert lanes(page) == ["worker-1", "refresher", "database"]
    assert stack(page) == ["fetch_prices", "refresh", "main"]


def test_the_keyboard_moves_chooses_and_zooms(page, collector):
    page.open(collector, view="threads", host="web-1", **RANGE)
    page.type("Lanes of threads", Keys.DOWN, Keys.LEFT, Keys.ENTER)
    assert chain(page)[0] == "worker-3 13 ran for 4 s in render_page"
    page.type(None, "+")
    assert (page.state()["pick_from"], page.state()["pick_to"]) == \
        ("2026-01-02T14:04:59.500Z", "2026-01-02T14:05:04.501Z")


def test_hundreds_of_lanes_load_on_request_and_only_those_in_sight_are_drawn(page, lab):
    crowded, stream = lab.collector(), WaitStream("big", seconds=1)
    for number in range(400):
        stream.wait(stream.thread(f"t{number}", 10, 1000 + number), 0, (900 - number) * MS,
                    "main;work;" + DISK)
    stream.send(crowded)
    page.open(crowded, view="threads", from_=at(0), to=at(SECOND))
    assert page.text(".summary") == "The first 100 of 400 threads Show more"
    page.press("Show more")
    page.type("Lanes of threads", *[Keys.PAGE_DOWN] * 19, Keys.ENTER)
    assert chain(page)[0] == "t399 1399 waited 501 ms for the disk in work"
    assert lanes(page)[-1] == "t399" and len(lanes(page)) < 30


def test_wall_time_tells_running_from_waiting(page, collector):
    page.open(collector, event="wall-time", match='comm="worker-1"', by="none", **RANGE)
    canvas = page.find(".flames canvas")
    assert flame_name(page, 0.5, 3) == "handle_request"
    assert "Running 7.95 s (79.89%) · waiting 2 s (20.11%)" in tooltip(page)
    for across, name, is_blue in (0.18, "price_basket", True), (0.9, "render_page", False):
        assert flame_name(page, across, 4) == name
        red, _, blue = page.pixel(canvas, across * canvas.rect["width"], 4 * ROW + 1)
        assert (blue - red if is_blue else red - blue) > 100


def test_waits_are_grouped_and_filtered_by_reason_and_waker(page, collector):
    page.open(collector, event="offcpu-time", from_=at(-60 * SECOND), to=RANGE["to"], **STALL)
    page.paste("Filter", "wait=network")
    # The minute before the recording does not count towards what is usual.
    assert [row[:4] for row in page.table("Waits")] == \
        [["fetch_prices shop", "network", "1 s 100.00%", "110 ms"]]
    page.find("[aria-label='Group by'] [value=wait]").click()
    page.settle()
    assert flame_name(page, 0.5, 1) == "network"
    page.press("cpu-clock", "select")
    assert not {"match", "by"} & set(page.state())

    page.open(collector, event="offcpu-time", by="waker", **RANGE)
    page.paste("Filter", "waker=refresher")
    assert flame_name(page, 0.5, 1) == "refresher"
    assert [row[0] for row in page.table("Waits")] == ["price_basket shop"]


def test_the_histogram_picks_lengths(page, collector):
    page.open(collector, event="offcpu-time", host="web-1", **RANGE)
    bars = [bar.get_dom_attribute("aria-label") for bar in page.all(".buckets button")]
    assert (len(bars), bars[0], bars[-1]) == (8, "8.39 ms to 16.8 ms: 100 waits, 1.5 s in all",
                                              "1.07 s to 2.15 s: 5 waits, 10 s in all")
    buckets = page.find(".buckets")
    width = buckets.rect["width"] / 8
    page.mouse(buckets, (0.5 * width, 20))
    assert [row[0] for row in page.table("Waits")] == ["write_journal shop"]
    page.mouse(buckets, (7.5 * width, 20), (5.5 * width, 20))
    assert (page.state()["min_period"], page.state()["max_period"]) == (str(2**28), str(2**31))
    assert [row[0] for row in page.table("Waits")] == ["price_basket shop", "fetch_prices shop"]
    page.type("8.39 ms to", Keys.SHIFT, Keys.ENTER)
    page.labelled("Remove length 8.39 ms to 2.15 s").click()
    page.settle()
    assert "min_period" not in page.state() and len(page.table("Waits")) == 3


def test_a_probe_has_fields_to_weigh_group_and_filter_by_and_calls_of_some_length(page, lab):
    probe = "latency:/bin/db:write_row"
    layout = ("format:\n\tfield:u32 fd;\toffset:8;\tsize:4;\tsigned:0;\n"
              "\tfield:u32 bytes;\toffset:12;\tsize:4;\tsigned:0;\n\n"
              'print fmt: "fd=%u bytes=%u", REC->fd, REC->bytes\n')
    recording = crafted.Recording(crafted.Event(
        probe, 1, 1, crafted.CALLCHAIN | crafted.PERIOD | crafted.RAW, 2, 7, layout))
    recording.comm(7, "db")
    for fd, size, length in (3, 100, 40 * MS), (3, 100, 40 * MS), (4, 5000, MS):
        recording.sample(7, [0x1000], period=length, raw=struct.pack("<8xII", fd, size))
    probed = lab.collector()
    lab.agent("db-1").import_file(recording.write(lab.directory / "perf.data"), to=probed)

    page.open(probed)
    assert page.text(".summary") == f"81 ms {probe} in 3 samples"
    assert re.search("(?s)of 3 calls.*Median 40 ms", page.text(".overview"))
    page.press("field_fd", "[aria-label='Group by']")
    assert flame_name(page, 0.5, 1) == "3"
    page.press("field_bytes", "[aria-label=Weight]")
    assert page.text(".summary") == f"5.2 k field_bytes of {probe} in 3 samples"
    assert flame_name(page, 0.5, 1) == "4"
    page.paste("Filter", "field_fd=3")
    assert page.text(".summary") == f"200 field_bytes of {probe} in 2 samples"
    for link in page.all("a[download]"):
        route, _, query = link.get_dom_attribute("href").removeprefix("api/v1/").partition("?")
        probed.get(route, status=200, **parse_qs(query))
