import pytest

from npe2storm.bench import speed, speed_jobs

pytest.importorskip("stormpy")


@pytest.mark.parametrize(
    ("name", "build"), speed._families(quick=True), ids=lambda value: value if isinstance(value, str) else ""
)
def test_both_solvers_are_timed_on_the_same_values(name, build, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0)
    for row in speed._unbounded(name, build()):
        assert row["largest difference"] < 2e-6 and row["width"] < 1e-7


def test_a_whole_job_is_timed_at_two_sizes_and_a_failure_is_no_time(tmp_path, monkeypatch):
    usual, larger = speed_jobs._rows("sample", tmp_path, quick=False)
    lines = {file.name: file.read_bytes().count(b"\n") for file in tmp_path.glob("*.csv")}
    assert lines == {"samples50000.csv": 50_001, "samples500000.csv": 500_001}
    assert usual["seconds"] > 0 and larger["GB"] >= usual["GB"] > 0.02
    with pytest.raises(RuntimeError, match="model20.umb"):
        next(speed_jobs._rows("convert", tmp_path, quick=True))
