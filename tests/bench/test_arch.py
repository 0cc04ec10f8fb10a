"""The smallest ARCH-COMP benchmark, through the whole suite's steps."""

from npe2storm import examples, load_model
from npe2storm.bench import arch


def test_every_benchmark_is_shipped():
    assert {benchmark.example for benchmark in arch.BENCHMARKS} <= set(examples())


def test_a_row_agrees_with_its_proof_and_leaves_its_model(tmp_path):
    (benchmark,) = (each for each in arch.BENCHMARKS if each.example == "room_exponential")
    row = arch.measure(benchmark, tmp_path)
    for own, other in (("", "proved: "), ("proved: ", "")):
        assert 0.99 < row[f"{own}mean lower"] <= row[f"{other}mean lower"] + row[f"{other}mean width"] + 1e-4
        assert not row[f"{own}contradicted"]
    assert load_model(tmp_path / "room_exponential/model.umb").n_transitions == row["transitions"]
    arch.plot([benchmark], [row], tmp_path / "arch.png")
    assert (tmp_path / "arch.png").read_bytes().startswith(b"\x89PNG")
