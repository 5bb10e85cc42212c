"""steady.py SECONDS: spins for that much CPU time under 15 frames, 70% in hot and 30% in cold."""

import sys
import time


def hot():
    total = 0
    for number in range(7000):
        total ^= number
    return total


def cold():
    total = 0
    for number in range(3000):
        total ^= number
    return total


def work(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(10):
            hot()
            cold()


def render(depth, seconds):
    return dispatch(depth - 1, seconds) if depth else work(seconds)


def dispatch(depth, seconds):
    return handle(depth, seconds)


def handle(depth, seconds):
    return render(depth, seconds)


handle(3, float(sys.argv[1]))
