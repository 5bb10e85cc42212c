"""What the programs of release 0.1.0 stored and answered. make_release_data.py makes the archive:

sqlite/data/                             a data directory
postgres/catalog.sql, postgres/objects/  a dump of the catalog, and the bucket
spool/                                   an agent's spool
BACK_END/stored.json                     the answers, and in flushed.json those with the spool too
"""

import hashlib
from pathlib import Path
from typing import Any

from .collector import Collector
from .perf import Perf
from .programs import ROOT

ARCHIVE = ROOT / "tests/system/collector/catalog/release_data.tar.xz"
SCHEMA = "the_schema"  # stands for the schema's name in catalog.sql
MIDNIGHT = 1_700_006_400  # the first day's end
DAY, HOUR = 86400, 3600
KEEP_ALL = ["--retain", "36500d"]  # it counts from arrival, and the archive only gets older

REPORT = "report?limit=0&event=cpu-clock"
EDGES = f"from={MIDNIGHT - 20}&to={MIDNIGHT + 2 * DAY + HOUR + 15}"
QUERIES = [
    "hosts", "span", "labels/rack/values", "labels/env/values", "labels/comm/values", "stats",
    f"stats?{EDGES}",
    REPORT, f"{REPORT}&{EDGES}", f"{REPORT}&from={MIDNIGHT}&to={MIDNIGHT + DAY}",
    f"{REPORT}&by=host,symbol", f"{REPORT}&by=env,rack,dso", f"{REPORT}&by=pid,comm",
    f"{REPORT}&host=web-2", f'{REPORT}&match=env="prod",comm="worker"', f"{REPORT}&focus=parse",
    "report?limit=0&event=page-faults", "timeline?event=cpu-clock&step=1h",
    f"timeline/hosts?event=cpu-clock&step=24h&{EDGES}", "tree?event=cpu-clock",
    "diff?event=cpu-clock&host=web-1&base_host=web-2&by=symbol",
]


def samples_in_download(collector: Collector, perf: Perf, file: Path) -> dict[str, Any]:
    """As stock perf reads them."""
    script = perf.read("script", collector.download(file), "--ns", "-F",
                       "comm,time,period,event,ip", quiet=False)
    samples = sorted(" ".join(sample.split()) for sample in script.stdout.split("\n\n"))
    return {"count": len(samples), "sha1": hashlib.sha1("\n".join(samples).encode()).hexdigest()}


def answers(collector: Collector, perf: Perf) -> dict[str, Any]:
    found = {query: collector.get(query).json() for query in QUERIES}
    del found["span"]["now"]
    folded = collector.get("export/folded", event="cpu-clock", weight="samples").text
    return {**found, "folded": sorted(folded.splitlines()),
            "perf.data": samples_in_download(collector, perf, perf.home / "download.data")}
