"""Sends a made-up fleet to a collector on loopback, as fast as that takes it."""

import asyncio
import gc
from collections.abc import Iterator
from typing import Any

from fleet_load import Connection

from .fleet import Shape, schedule
from .programs import programs
from .samples import chunk_file, draw_samples
from .truth import Truth

CONNECTIONS = 32  # enough that commits are shared, as they are in a fleet


def uploads(shape: Shape, facts: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Paths and bodies. The symbols of a build come before its first samples."""
    code, chunks, truth = programs(), schedule(shape), Truth(shape)
    # Or Python's garbage collection would walk all of this, again and again.
    gc.freeze()
    for module in (code.kernel, code.library, *code.daemons):
        yield f"symbols/{module.id(0).hex()}", code.symbol_file(module, 0)
    builds = set()
    sent_bytes = 0
    for chunk in chunks:
        service, build = code.services[chunk.content.service], chunk.content.build
        if (service, build) not in builds:
            builds.add((service, build))
            yield f"symbols/{service.id(build).hex()}", code.symbol_file(service, build)
        samples = draw_samples(chunk.content)
        truth.add(chunk, samples)
        body = chunk_file(shape, chunk, samples)
        sent_bytes += len(body)
        yield f"streams/{chunk.stream.id}/chunks/{chunk.sequence}", body
    facts.update(truth.summary(), chunks=len(chunks), sent_bytes=sent_bytes,
                 streams=sum(chunk.sequence == 0 for chunk in chunks),
                 late_chunks=sum(chunk.sent_ns > chunk.end_ns for chunk in chunks))


def upload(port: int, shape: Shape) -> dict[str, Any]:
    """Returns the truth's summary, and figures about what was sent."""
    facts: dict[str, Any] = {}
    waiting = uploads(shape, facts)

    async def send() -> None:
        connection = Connection(port)
        for path, body in waiting:
            await connection.put(path, body)
        connection.close()

    async def send_all() -> None:
        await asyncio.gather(*(send() for _ in range(CONNECTIONS)))

    asyncio.run(send_all())
    return facts
