"""churn.py SECONDS: compiles, runs and frees code, so that its memory is used again and again.

Code number N calls leaf_N. It differs from the others only in its name, its file or its line.
"""

import sys
import time

KINDS = 7
LEAF = """def leaf_{}():
    end = time.process_time() + {}
    while time.process_time() < end:
        pass"""

# Most are gone before the agent can read them. One lives long enough to get a name.
for number in range(KINDS):
    exec(LEAF.format(number, 0.04 if number == 3 else 0.002))


def run(leaf, name=9, file=9, line=9):
    names = {"leaf": globals()[f"leaf_{leaf}"]}
    source = f"def made_{name}():" + "\n" * (line + 1) + " leaf()"
    exec(compile(source, f"<made {file}>", "exec"), names)
    names.pop(f"made_{name}")()


for part in ("name", "file", "line"):
    end = time.process_time() + float(sys.argv[1]) / 3
    while time.process_time() < end:
        for number in range(KINDS):
            run(number, **{part: number})
