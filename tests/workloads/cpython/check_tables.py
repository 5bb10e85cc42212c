"""check_tables.py LIBRARY: checks layouts and line tables with the library built from headers.c."""

import argparse
import asyncio.base_events
import ctypes
import pathlib
import sys
import types

library = ctypes.PyDLL(sys.argv[1])
library.compare_layout.restype = ctypes.c_char_p
assert not library.compare_layout(), library.compare_layout()


def check(code):
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    offset = library.compare_lines(ctypes.py_object(code), table, len(table), len(code.co_code))
    assert offset == -1, (code, offset)
    return 1 + sum(check(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))


sources = [pathlib.Path(module.__file__).read_bytes() for module in (argparse, asyncio.base_events)]
sources.append("while f(" + "\n" * 70000 + "a, [" + "b, " * 400 + "]):\n c()")
print(sum(check(compile(source, "source", "exec")) for source in sources))
