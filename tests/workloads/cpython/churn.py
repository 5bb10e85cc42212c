"""churn.py: compiles, runs and frees code, so that its memory is used again and again.

Code number N calls leaf_N. It differs from the others only in the part that the round asks for: its
name, its file or its line. A round's last code lives on, where code with another number was.
"""

import gc
import itertools
import os

KINDS = 7
TURNS = 3
LEAF = """def leaf_{}():
    from time import process_time
    end = process_time() + 0.004
    while process_time() < end:
        pass"""

for number in range(KINDS):
    exec(LEAF.format(number))


def make(leaf, name=9, file=9, line=9):
    names = {"leaf": globals()[f"leaf_{leaf}"]}
    source = f"def made_{name}():" + "\n" * (line + 1) + " leaf()"
    exec(compile(source, f"<made {file}>", "exec"), names)
    return names.pop(f"made_{name}")


gc.freeze()
while os.write(1, b"ready\n") and (parts := os.read(0, 99)):
    for part in parts.decode().split():
        numbers = {}  # by address
        for index in itertools.count():
            made, number = None, index % KINDS
            gc.collect()  # a free-threaded build frees code only here
            made = make(number, **{part: number})
            made()
            if numbers.setdefault(id(made.__code__), number) != number and index >= KINDS * TURNS:
                break
        for _ in range(4):
            made()
