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


def call1(duration): return sum_gaps(duration)
def call2(duration): return call1(duration)
def call3(duration): return call2(duration)
def call4(duration): return call3(duration)
def call5(duration): return call4(duration)
def call6(duration): return call5(duration)
def call7(duration): return call6(duration)
def call8(duration): return call7(duration)
def call9(duration): return call8(duration)
def call10(duration): return call9(duration)
def call11(duration): return call10(duration)
def call12(duration): return call11(duration)
def call13(duration): return call12(duration)


for line in sys.stdin:
    print(call13(int(float(line) * 1e9)), flush=True)
