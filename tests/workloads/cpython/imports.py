"""imports.py FOLDER: writes and imports modules whose bodies are freed at once.

Module number N calls leaf_N, with N modulo 7.
"""

import importlib
import pathlib
import sys
import time

for number in range(7):
    exec(f"def leaf_{number}():\n for _ in range(20000): pass")

sys.path.insert(0, sys.argv[1])
for number in range(700):
    pathlib.Path(sys.argv[1], f"m{number}.py").write_text(
        f"import __main__\n__main__.leaf_{number % 7}()\ndef kept(): pass")
time.sleep(0.3)  # a new process has Python frames once the agent has seen it
for number in range(700):
    importlib.import_module(f"m{number}")
time.sleep(0.3)
