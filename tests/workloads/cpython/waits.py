"""waits.py: in each round, sleeps and calls getppid(), so many times each."""

import os
import time


def nap():
    time.sleep(0.01)


def ask():
    os.getppid()


while os.write(1, b"ready\n") and (count := os.read(0, 99)):
    for _ in range(int(count)):
        nap()
        ask()
