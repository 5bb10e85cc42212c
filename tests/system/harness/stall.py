"""A host on which a request waits 2 s for a lock, whose holder waits for a disk."""

from .waits import (CONDITION, DISK, LOCK, MS, NETWORK, PREEMPTED, RUNQUEUE, THROTTLED, Thread,
                    WaitStream)


def stalled_host(name: str = "web-1") -> WaitStream:
    stream = WaitStream(name, seconds=4)
    worker, flusher = stream.thread("worker", 10, 11), stream.thread("flusher", 10, 12)
    stream.run(worker, 0, 400 * MS, "main;parse")
    stream.wait(worker, 400 * MS, 2400 * MS, "main;handle;" + LOCK, waker=flusher)
    stream.wait(worker, 2400 * MS, 2450 * MS, "main;handle;" + LOCK, RUNQUEUE)
    stream.run(worker, 2450 * MS, 3000 * MS, "main;render")
    stream.wait(worker, 3000 * MS, 3200 * MS, "main;render;" + PREEMPTED, THROTTLED)
    stream.run(worker, 3200 * MS, 3500 * MS, "main;render")
    stream.wait(worker, 3500 * MS, None, "main;fetch;" + NETWORK)
    stream.wait(flusher, 300 * MS, 2200 * MS, "flush;write_log;" + DISK,
                waker=Thread("kworker/0:1"))
    stream.run(flusher, 2200 * MS, 2400 * MS, "flush;compress")
    for tid in range(20, 25):
        stream.wait(stream.thread("pool", 10, tid), 0, None, "pool_main;" + CONDITION)
    return stream
