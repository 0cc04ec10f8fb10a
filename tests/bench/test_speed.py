import pytest

from npe2storm.bench import speed

pytest.importorskip("stormpy")


@pytest.mark.parametrize(
    ("name", "build"), speed._families(quick=True), ids=lambda value: value if isinstance(value, str) else ""
)
def test_both_solvers_are_timed_on_the_same_values(name, build, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0)
    for row in speed._unbounded(name, build()):
        assert row["largest difference"] < 2e-6 and row["width"] < 1e-7
