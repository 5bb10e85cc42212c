"""openapi.json against the real routes. Mend what fails here in collector/api/openapi.json."""

import gzip
import json
import re
import time
from pathlib import Path

import jsonschema
import pytest

from harness import ROOT
from harness.chunks import Stream, anchor
from harness.crafted import Event, Recording, build_id, symbol_file

SPECIFICATION = Path("/usr/share/openapi-specification/schemas/v3.0/schema.json")
DESCRIBED = json.loads((ROOT / "collector/api/openapi.json").read_text())
OPERATIONS = [(method, path) for path, item in DESCRIBED["paths"].items() for method in item]
MODULE = build_id("server")
SYMBOLS = symbol_file(MODULE, {0x1000: "main", 0x1100: "serve"})
TOKENS = {"read": "r" * 32, "ingest": "i" * 32, "admin": "a" * 32, "control": "c" * 32}
# What an operation or a parameter cannot go without.
NEEDS = {"getDiff": {"base_host": "*"}, "root_dso": {"root": "main"}}


def resolved(node, document):
    if isinstance(node, list):
        return [resolved(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return resolved(document["components"][kind][name], document)
    return {key: resolved(value, document) for key, value in node.items()}


def closed(schema):
    """As JSON Schema. Clients must allow for new fields, but today's must all be described."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    if schema.get("nullable"):
        schema["type"] = [schema["type"], "null"]
    return schema


class Api:
    """Calls operations as the document describes them, and holds each answer against it."""

    def __init__(self, collector, stream, chunk):
        self.collector = collector
        self.document = collector.get("openapi.json").json()
        self.paths = resolved(self.document["paths"], self.document)
        self.parts = {"stream": stream, "module": MODULE.hex()}
        self.bodies = {"putChunk": chunk, "putSymbols": SYMBOLS}

    def something_to_delete(self):
        stream = Stream("spare", origin=anchor(time.time_ns()))
        self.collector.put(stream.path(0), stream.chunk(0, samples=0), status=200,
                           headers={"Authorization": f"Bearer {TOKENS['ingest']}"})
        return {"stream": stream.id, "host_name": "spare"}

    def call(self, method, path, status=200, role=None, headers=(), **query):
        operation = self.paths[path][method]
        parts = {p["name"]: self.parts.get(p["name"], p.get("example"))
                 for p in operation["parameters"] if p["in"] == "path"}
        if role_of(operation) == "admin":
            parts = self.something_to_delete()
        if operation["operationId"] == "orderBurst":
            self.call("post", "/api/v1/orders")  # so that there is a live host
        headers = dict(headers)
        if token := TOKENS.get(role_of(operation) if role is None else role):
            headers["Authorization"] = f"Bearer {token}"
        body = self.bodies.get(operation["operationId"])
        for kind, content in operation.get("requestBody", {}).get("content", {}).items():
            if headers.setdefault("Content-Type", kind) != kind:
                continue
            if example := content.get("schema", {}).get("example"):
                jsonschema.Draft4Validator(closed(content["schema"])).validate(example)
                body = json.dumps(example).encode()
        if status == 200 and "201" in operation["responses"]:
            status = 201
        for name in [operation["operationId"], *query]:
            query = {**NEEDS.get(name, {}), **query}
        answer = self.collector.request(
            method.upper(), path.format(**parts), body, headers=headers, status=status, **query)
        if answer.headers["Content-Encoding"] == "gzip":
            answer.body = gzip.decompress(answer.body)

        responses = operation["responses"]
        content = responses.get(str(status), responses["default"])["content"]
        assert answer.headers.get_content_type() in content
        if schema := content[answer.headers.get_content_type()].get("schema"):
            jsonschema.Draft4Validator(closed(schema)).validate(answer.json())
        return answer

    def query_parameters(self, method, path):
        return [p for p in self.paths[path][method]["parameters"] if p["in"] == "query"]


def role_of(operation):
    assert bool(operation["security"]) == ("x-role" in operation)
    return operation.get("x-role", "")


@pytest.fixture(scope="module")
def api(module_lab):
    directory = module_lab.new_directory("api")
    for role, token in TOKENS.items():
        (directory / role).write_text(token)
    (directory / "tokens").write_text("".join(f"{role} {t}\n" for role, t in TOKENS.items()))
    collector = module_lab.collector("--tokens", directory / "tokens")

    recording = Recording(Event("cpu-clock"), step_ns=10**7)
    recording.comm(7, "server")
    recording.mmap(7, 0x400000, "/bin/server", MODULE)
    for i in range(150):
        recording.sample(7, [0x402000 + i, 0x401110, 0x401010], [0xffffffff81000000] * (i < 9))
    recording.lost(3)
    agent = module_lab.agent("web-1")
    agent.import_file(recording.write(directory / "perf.data"), "--label", "role=web")
    [chunk] = agent.chunks()
    api = Api(collector, re.search("[0-9a-f]{32}", str(chunk))[0], chunk.read_bytes())
    agent.flush(collector, "--token-file", directory / "ingest")
    api.call("put", "/api/v1/symbols/{module}")
    api.parts["burst"] = api.call("post", "/api/v1/bursts").json()["id"]
    return api


def test_it_is_valid_openapi(api):
    jsonschema.validate(api.document, json.loads(SPECIFICATION.read_text()))
    ids = [api.paths[path][method]["operationId"] for method, path in OPERATIONS]
    assert len(set(ids)) == len(ids)


def test_every_route_and_parameter_is_described(api):
    """The collector lists all of its route table, with or without a description."""
    served = [(method, path) for path, item in api.paths.items() for method in item]
    assert [route for route in served if route not in OPERATIONS] == []
    assert [(path, parameter["name"]) for method, path in served
            for parameter in api.paths[path][method]["parameters"]
            if "description" not in parameter] == []


def words(value):
    return str(value).lower() if isinstance(value, bool) else value


@pytest.mark.parametrize("method, path", OPERATIONS)
def test_an_operation_does_what_is_described(api, method, path):
    usual = api.call(method, path)
    packed = api.call(method, path, headers={"Accept-Encoding": "gzip"})
    if len(usual.body) > 300 and not usual.body.startswith(b"\x1f\x8b"):
        assert packed.headers["Content-Encoding"] == "gzip"

    seen = {usual.headers.get_content_type()}
    for kind in list(api.paths[path][method].get("requestBody", {}).get("content", {}))[1:]:
        seen.add(api.call(method, path, headers={"Content-Type": kind}).headers.get_content_type())
    for parameter in api.query_parameters(method, path):
        name, schema = parameter["name"], parameter["schema"]
        # A list of choices may have the pattern of field_NAME beside it.
        choices = schema.get("anyOf", [schema])[0].get("enum", [])
        values = [*choices, *[True, False] * (schema["type"] == "boolean"),
                  *[schema[key] for key in ("minimum", "maximum") if key in schema],
                  *[parameter[key] for key in ("example",) if key in parameter]]
        assert values, f"{name} needs an example"
        for value in values:
            seen.add(api.call(method, path, **{name: words(value)}).headers.get_content_type())
        # One counts these calls, and the others change with the time.
        if "default" in schema and path not in ("/metrics", "/api/v1/span", "/api/v1/bursts"):
            assert api.call(method, path, **{name: words(schema["default"])}).body == usual.body
        if schema["type"] == "array":
            api.call(method, path, **{name: values[0] + [values[0][0] + " "]})
        else:
            assert "given twice" in api.call(method, path, 400, **{name: ["1", "2"]}).error
        if choices:
            error = api.call(method, path, 400, **{name: "other"}).error
            assert sorted(re.split(", | or ", re.split("none of |must be ", error)[1])) == sorted(
                choices + [f"{kind}_NAME" for kind in ("field", "pod_label")
                           if kind in schema.get("anyOf", [{}])[-1].get("pattern", "")])
    assert seen == set(api.paths[path][method]["responses"][str(usual.status)]["content"])


@pytest.mark.parametrize("method, path", OPERATIONS)
def test_roles_and_errors_are_as_described(api, method, path):
    needed = role_of(api.paths[path][method])
    api.call(method, path, 401 if needed else 200, role="")
    if needed:
        api.call(method, path, 403, role="read" if needed == "ingest" else "ingest")
        api.call(method, path, 400, unheard_of=1)
    if {"event", "host"} <= {parameter["name"] for parameter in api.query_parameters(method, path)}:
        api.call(method, path, host="nobody")
        api.call(method, path, event="nothing")
