"""imports.py FOLDER: in each round, imports so many modules, whose bodies are freed at once.

Module number N calls leaf_N, with N modulo 7.
"""

import importlib
import os
import pathlib
import sys

for number in range(7):
    exec(f"def leaf_{number}():\n for _ in range(20000): pass")

sys.path.insert(0, sys.argv[1])
first = 0
while os.write(1, b"ready\n") and (count := os.read(0, 99)):
    numbers = range(first, first := first + int(count))
    for number in numbers:
        pathlib.Path(sys.argv[1], f"m{number}.py").write_text(
            f"import __main__\n__main__.leaf_{number % 7}()\ndef kept(): pass")
    importlib.invalidate_caches()
    for number in numbers:
        importlib.import_module(f"m{number}")
