"""See gaps.c."""

import sys
from time import monotonic_ns


def sum_gaps(duration):
    total, last = 0, monotonic_ns()
    end = last + duration
    while last < end:
        time = monotonic_ns()
        if 1500 < time - last < 200000:
            total += time - last
        last = time
    return total


def descend(depth, duration):
    return relay(depth - 1, duration) if depth else sum_gaps(duration)


def relay(depth, duration):
    return descend(depth - 1, duration)


for line in sys.stdin:
    print(descend(12, int(float(line) * 1e9)), flush=True)
