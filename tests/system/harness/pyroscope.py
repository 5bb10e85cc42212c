"""A client of the Pyroscope calls, on Google's protobuf library. The collector uses protobuf-c."""

import gzip
import json
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory

from .collector import Collector, Response
from .lab import Lab
from .machine import require_program

PREFIX = "/querier.v1.QuerierService/"
HEADERS = {"Content-Type": "application/proto", "Connect-Protocol-Version": "1",
           "Accept-Encoding": "gzip"}


def compile_messages(lab: Lab) -> dict[str, Any]:
    compiled = lab.directory / "querier.pb"
    lab.processes.run([require_program("protoc"), f"-o{compiled}", "querier.proto"],
                      cwd=Path(__file__).parent)
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    return dict(message_factory.GetMessages(files))


def body_of(answer: Response) -> bytes:
    packed = answer.headers["Content-Encoding"] == "gzip"
    return gzip.decompress(answer.body) if packed else answer.body


class Querier:
    def __init__(self, collector: Collector, messages: dict[str, Any]) -> None:
        self.collector = collector
        self.messages = messages

    def post(self, method: str, body: bytes = b"", **headers: str) -> Response:
        changes = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.collector.post(PREFIX + method, body, headers={**HEADERS, **changes})

    def send(self, method: str, **fields: Any) -> Response:
        return self.post(method, self.messages[f"{method}Request"](**fields).SerializeToString())

    def call(self, method: str, **fields: Any) -> Any:
        answer = self.send(method, **fields)
        assert (answer.status, answer.headers["Content-Type"]) == (200, "application/proto"), answer
        return self.messages[f"{method}Response"].FromString(body_of(answer))

    def call_in_json(self, method: str, **fields: Any) -> Any:
        """As a browser calls. The fields have JSON's names."""
        answer = self.post(method, json.dumps(fields).encode(), Content_Type="application/json")
        assert (answer.status, answer.headers["Content-Type"]) == (200, "application/json"), answer
        return json_format.Parse(body_of(answer), self.messages[f"{method}Response"]())


def stacks_of(graph: Any) -> dict[tuple[str, ...], int]:
    """Each bar's self, by the names below "total". A bar's parent is the one that spans it."""
    assert graph.levels[0].values == [0, graph.total, 0, 0] and graph.names[0] == "total"
    stacks: dict[tuple[str, ...], int] = {}
    above: list[tuple[int, int, tuple[str, ...]]] = [(0, graph.total, ())]
    for level in [*(level.values for level in graph.levels[1:]), []]:
        bars, end = [], 0
        unfilled = {path: past - first for first, past, path in above}
        for gap, total, own, name in zip(*[iter(level)] * 4, strict=True):
            start, end = end + gap, end + gap + total
            parent, = [path for first, past, path in above if first <= start and end <= past]
            path = (*parent, graph.names[name])
            assert gap >= 0 and path not in stacks
            unfilled[parent] -= total
            stacks[path] = own
            bars.append((start + own, end, path))
        assert not any(unfilled.values())
        above = bars
    assert graph.max_self == max(stacks.values())
    return {path: own for path, own in stacks.items() if own}
