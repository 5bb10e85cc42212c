"""tests/check-layers, on a tree of one file."""

import pytest

from harness import ROOT


@pytest.mark.parametrize("file, header, complaint", [
    ("collector/api/a.c", "collector/query/exec/b.h", ""),
    ("collector/export/perf_data/a.c", "collector/export/b.h", ""),
    ("collector/catalog/sqlite/a.c", "collector/catalog/b_private.h", ""),
    ("agent/host/a.c", "shared/b.h", ""),
    ("collector/store/a.c", "collector/http/b.h", "not below it"),
    ("collector/query/a.h", "collector/query/exec/b.h", "not below it"),
    ("collector/clock/a.c", "collector/symbols/b.h", "not below it"),
    ("agent/cli/a.c", "collector/objects/b.h", "not below it"),
    ("shared/a.c", "agent/host/b.h", "not below it"),
    ("collector/store/a.c", "../api/b.h", "not below it"),
    ("collector/store/a.c", "collector/catalog/b_private.h", "private"),
    ("collector/new/a.c", "shared/b.h", "in no layer"),
])
def test_only_includes_that_go_down_pass(processes, tmp_path, file, header, complaint):
    source = tmp_path / file
    included = (source.parent / header).resolve() if header.startswith("..") else tmp_path / header
    for path in (source, included):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    source.write_text(f'#include "{header}"\n')
    check = processes.run([ROOT / "tests/check-layers", file], cwd=tmp_path,
                          status=1 if complaint else 0)
    assert complaint in check.stderr
