"""scenes.py [SCENE...]: in each round, runs each scene for so much CPU time.

A scene ends in spin(). That prints the scene's name and its callers as CPython itself lists them.
"""

import asyncio
import ctypes
import json
import os
import signal
import socket
import sys
import threading
import time
import zlib

SCENES = {}
KEPT = []  # names are read later, from code that still lives


def scene(function):
    SCENES[function.__name__] = function
    return function


def count():
    total = 0
    for number in range(10000):
        total ^= number


def spin(name, step=count):
    callers, frame = [], sys._getframe(1)
    while frame:
        code = frame.f_code
        callers.append([getattr(code, "co_qualname", code.co_name), code.co_filename,
                        frame.f_lineno, code.co_firstlineno])
        frame = frame.f_back
    os.write(1, json.dumps([name, callers[::-1]]).encode() + b"\n")
    end = time.thread_time() + float(seconds)
    while time.thread_time() < end:
        step()
    return 0


class Shop:
    def __init__(self, spins):
        if spins:
            self.total

    @property
    def total(self):
        def nested():
            return spin(
                "method",
            )
        return nested()


@scene
def method():
    for turn in range(100):  # until the interpreter has specialized the call
        Shop(turn == 99)


@scene
def sort_key():
    sorted([1], key=lambda item: spin("sort_key"))


@scene
def callback():
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(a, b):
        return spin("callback")
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, compare)


@scene
def generator():
    def inner():
        yield 1
        yield spin("generator")

    def outer():
        yield from inner()

    for _ in outer():
        pass


@scene
def coroutine():
    async def inner():
        await asyncio.sleep(0)
        spin("coroutine")

    async def outer():
        await inner()

    asyncio.run(outer())


@scene
def threads():
    data = os.urandom(1 << 18)

    def with_gil():
        spin("with_gil")

    def without_gil():
        spin("without_gil", lambda: zlib.compress(data))

    both = [threading.Thread(target=target) for target in (with_gil, without_gil)]
    for thread in both:
        thread.start()
    for thread in both:
        thread.join()


@scene
def fork():
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        names = {"spin": spin}
        exec(compile("def worker():\n    spin('fork')", "after_fork.py", "exec"), names)
        names["worker"]()
        theirs.send(b"!")
        theirs.recv(1)  # until the parent ends
        os._exit(0)
    ours.recv(1)
    KEPT.append(ours)


@scene
def handler():
    signal.signal(signal.SIGUSR1, lambda *_: spin("handler"))
    signal.raise_signal(signal.SIGUSR1)


@scene
def unicode():
    source = "def größe():\n 计算()\ndef 计算():\n 𠀀()\ndef 𠀀():\n spin('unicode')"
    names = {"spin": spin}
    exec(compile(source, "/srv/données/модуль.py", "exec"), names)
    KEPT.append(names)
    names["größe"]()


@scene
def traced():
    def inner():
        spin("traced")

    sys.setprofile(lambda *_: None)
    inner()
    sys.setprofile(None)


@scene
def recursion(depth=900):
    return recursion(depth - 1) if depth else spin("recursion")


while os.write(1, b"ready\n") and (seconds := os.read(0, 99)):
    for chosen in sys.argv[1:] or SCENES:
        SCENES[chosen]()
