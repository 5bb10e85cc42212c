"""A made-up fleet whose every sample is known, and cheap enough to make that a month fits in
minutes."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "system"))
