"""Grafana's calls refuse a filter that they cannot apply, and take fields that select nothing."""

import pytest

from harness.chunks import Stream
from harness.pyroscope import Querier, body_of, compile_messages

CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
METHODS = ["ProfileTypes", "LabelNames", "LabelValues", "SelectSeries", "SelectMergeStacktraces"]
CALL_SITE = b"\x0a\x04\x0a\x02f0"


@pytest.fixture(scope="module")
def querier(module_lab):
    collector = module_lab.collector()
    Stream(labels={"env": "prod"}).send(collector, 0, samples=3)
    return Querier(collector, compile_messages(module_lab))


def assert_refused(answer, words):
    answer.body = body_of(answer)
    assert (answer.status, answer.json()["code"]) == (400, "invalid_argument")
    assert words in answer.json()["message"]


def usual_fields(method, selector="{}"):
    scope = {"profile_typeID": CPU, "label_selector": selector, "stack_trace_selector": b""}
    return {"ProfileTypes": {}, "LabelNames": {"matchers": [selector]},
            "LabelValues": {"name": "env", "matchers": [selector]},
            "SelectSeries": {**scope, "step": 1, "exemplar_type": 2, "aggregation": 0, "limit": 5},
            "SelectMergeStacktraces": {**scope, "format": 1, "max_nodes": 100}}[method]


@pytest.mark.parametrize("method, fields, words", [
    ("SelectMergeStacktraces", {"trace_id_selector": ["ab" * 16]}, "trace id"),
    ("SelectMergeStacktraces", {"span_selector": ["ab" * 8]}, "span id"),
    ("SelectMergeStacktraces", {"stack_trace_selector": CALL_SITE}, "stack trace"),
    ("SelectMergeStacktraces", {"format": 2}, "only flame graphs"),
    ("SelectMergeStacktraces", {"label_selector": '{dso!="program"}'}, "'dso'"),
    ("SelectSeries", {"stack_trace_selector": CALL_SITE}, "stack trace"),
    ("SelectSeries", {"label_selector": '{__name__!="process_cpu"}'}, "'__name__'")])
def test_a_filter_that_is_not_understood_is_refused(querier, method, fields, words):
    assert_refused(querier.send(method, **{**usual_fields(method), **fields}), words)


@pytest.mark.parametrize("method", METHODS)
def test_an_unknown_field_is_refused_unless_it_is_empty(querier, method):
    request = querier.messages[f"{method}Request"](**usual_fields(method)).SerializeToString()
    usual = querier.post(method, request)
    assert usual.status == 200 and body_of(usual)
    # Field 15 as a varint, as 64 bits, as bytes and as 32 bits.
    for key, empty, filled in [(b"\x78", b"\0", b"\1"), (b"\x79", bytes(8), bytes(7) + b"\1"),
                               (b"\x7a", b"\0", b"\1\0"), (b"\x7d", bytes(4), b"\1" + bytes(3))]:
        assert body_of(querier.post(method, request + key + empty)) == body_of(usual)
        assert_refused(querier.post(method, request + key + filled), f"field 15 of {method}")


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_label_that_nothing_has_is_named(querier, method):
    plain, vain = (querier.send(method, **usual_fields(method, selector))
                   for selector in ("{}", '{tier!="gold"}'))
    assert "Perfleet-Warning" not in plain.headers and body_of(vain) == body_of(plain)
    assert "leaves nothing out" in vain.headers["Perfleet-Warning"]
