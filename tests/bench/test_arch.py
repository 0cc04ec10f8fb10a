"""The smallest ARCH-COMP benchmark, through the whole suite's steps."""

from npe2storm import examples, load_model
from npe2storm.bench import arch


def test_every_benchmark_is_shipped():
    assert {benchmark.example for benchmark in arch.BENCHMARKS} <= set(examples())


def test_a_row_agrees_with_the_known_law_and_leaves_its_model(tmp_path):
    (benchmark,) = (each for each in arch.BENCHMARKS if each.example == "room_exponential")
    row = arch.measure(benchmark, tmp_path)
    assert row["mean lower"] <= row["with the law: mean"] <= row["mean lower"] + row["mean width"] + 1e-4
    assert not row["contradicted"]
    assert load_model(tmp_path / "room_exponential/model.drn").n_transitions == row["transitions"]
    arch.plot([benchmark], [row], tmp_path / "arch.png")
    assert (tmp_path / "arch.png").read_bytes().startswith(b"\x89PNG")
