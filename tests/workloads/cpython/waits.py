"""waits.py COUNT: sleeps and calls getppid(), so many times each."""

import os
import sys
import time


def nap():
    time.sleep(0.01)


def ask():
    os.getppid()


time.sleep(2)  # a new process has Python frames once the agent has seen it
for _ in range(int(sys.argv[1])):
    nap()
    ask()
time.sleep(1)  # names are read from a process that still runs
