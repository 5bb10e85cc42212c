"""calls.py: makes short calls for each round's CPU time, so that samples fall between frames."""

import os
import time


def leaf(number):
    return number


def numbers():
    yield from range(50)


def relay():
    yield from numbers()


def direct():
    for number in relay():
        leaf(number)


def through_c():
    sum(map(leaf, numbers()))


while os.write(1, b"ready\n") and (seconds := os.read(0, 99)):
    end = time.process_time() + float(seconds)
    while time.process_time() < end:
        for _ in range(100):
            direct()
            through_c()
