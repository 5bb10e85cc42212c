#!/usr/bin/python3
"""Makes docs/screenshot.png from the made-up fleet of the web page's tests."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import ROOT, shop  # noqa: E402
from harness.browser import Browser  # noqa: E402
from harness.lab import Lab  # noqa: E402

with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
    collector = lab.collector()
    shop.fill(lab, collector)
    page = Browser(lab)
    page.command("Emulation.setScrollbarsHidden", hidden=True)
    page.resize(1360, 910)
    page.open(collector, match='env="prod"', tz="utc")
    page.press("web-2", ".outliers")
    page.screenshot(ROOT / "docs/screenshot.png")
