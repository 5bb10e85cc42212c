"""calls.py SECONDS: makes nothing but short calls, so that samples fall between two frames."""

import sys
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


time.sleep(0.3)  # a new process has Python frames once the agent has seen it
end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    for _ in range(100):
        direct()
        through_c()
time.sleep(0.1)
