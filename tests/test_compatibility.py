"""What users have stored keeps its meaning. Never regenerate the fixtures: add new ones."""

from pathlib import Path

import dataviz as dv

TRACE_V1 = Path(__file__).parent / "fixtures" / "trace-v1"


def test_a_dry_run_in_format_1():
    result = dv.load(TRACE_V1, attempt=0)
    assert result.missing() == [f"{name}-{n}" for name in "ab" for n in (11, 12, 23, 24)]
    assert [finding.code for finding in result.findings] == ["tail-dropped-per-worker"]
    assert list(result.deliveries().to_pylist()[5].values())[1:] == [0, 0, 1, 1, 0, "a", "shard 1", "a-13"]


def test_a_job_in_format_1_with_every_codec():
    result = dv.load(TRACE_V1, attempt=1)
    ids = [5, 3, 9, 2**40, 1, 7, 4, 4, 4, 10, 11, 12, b"\x00\xff", b"", b"x", "é", "b", "c", ("a", 1), 1.5, "caf\udce9"]
    assert result.deliveries(loader="mixed")["id"].to_pylist() == list(map(repr, ids))
    assert result.duplicated(loader="mixed") == {4: 3}
    assert result.missing(loader="counted") == [6]


def test_relays_labels_filters_and_subsets_in_format_1():
    result = dv.load(TRACE_V1.with_name("trace-v1-lineage"))
    relayed = result.deliveries(loader="web")
    assert (relayed["id"].to_pylist(), relayed["step"].to_pylist()) == (["1", "2", "4"], [0, 0, 0])
    assert result.missing(loader="web") == ["5"]
    assert result.why("3", loader="web").endswith("filtered out by select(<lambda>).")
    assert result.deliveries(loader="picked")["shard"].to_pylist() == ["odd", "even"]
    assert result.missing(loader="picked") == []
