"""Every command replaces its own untouched output, and anything else only by force."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from small_problems import command, write_walk

from npe2storm.bench.tables import write_table

COMMANDS = {
    "run": ("run problem.toml --engine native -o out", "out/bounds.csv"),
    "export": ("export problem.toml -o m.tra", "m.sta"),
    "fit": ("fit problem.toml -o law.npz", "law.npz"),
    "sample": ("sample problem.toml -o log.csv", "log.csv"),
    "points": ("sample problem.toml --points-only -o log.csv", "log.csv"),
    "convert": ("convert a.tra -o b.tra", "b.lab"),
    "chain": ("check a.tra Pmax=?[F(s=1)] --engine native --chain c.drn", "c.drn"),
    "bench": ("bench speed -o tables", "tables/solving.md"),
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_walk(tmp_path).rename("problem.toml")
    Path("a.tra").write_text("2 3 3\n0 0 1 1\n0 1 0 1\n1 0 1 1\n")
    Path("a.sta").write_text("(s)\n0:(0)\n1:(1)\n")
    monkeypatch.setattr(
        "npe2storm.bench.speed.run", lambda out, _: write_table([{"t": np.random.rand()}], out, "solving", "")
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_only_our_untouched_output_is_replaced_without_force(name, capsys):
    words, file = COMMANDS[name][0].split(), Path(COMMANDS[name][1])
    assert command(capsys, *words)[0] == command(capsys, *words)[0] == 0
    file.write_bytes(mine := b"!" + file.read_bytes()[1:])
    status, _, message = command(capsys, *words)
    assert status == 2 and file.name in message and "--force" in message and file.read_bytes() == mine
    assert command(capsys, *words, "--force")[0] == 0 and file.read_bytes() != mine


def test_an_output_spares_those_of_other_kinds_and_the_inputs(capsys):
    assert command(capsys, "sample", "problem.toml", "-o", "s.npz")[0] == 0
    assert command(capsys, "sample", "problem.toml", "--samples", 20, "-o", "s.npz")[0] == 0
    before = Path("s.npz").read_bytes()
    assert command(capsys, "fit", "problem.toml", "-o", "s.npz")[0] == 2
    assert command(capsys, "sample", "problem.toml", "--points-only", "-o", "s.npz")[0] == 2
    assert command(capsys, "fit", "problem.toml", "-o", "problem.toml", "--force")[0] == 2
    assert Path("s.npz").read_bytes() == before


def test_a_law_of_an_earlier_release_is_replaced_unless_something_was_added(capsys):
    shutil.copy(Path(__file__).parents[1] / "stored" / "law_1.npz", "law.npz")
    with np.load("law.npz") as law:
        np.savez("mine.npz", weights=np.ones(3), **law)
    assert command(capsys, "fit", "problem.toml", "-o", "law.npz")[0] == 0
    assert command(capsys, "fit", "problem.toml", "-o", "mine.npz")[0] == 2


def test_an_earlier_models_rewards_go_with_it(capsys):
    Path("a.srew").write_text("2 1\n0 5\n")
    assert command(capsys, "convert", "a.tra", "-o", "b.tra")[0] == 0 and Path("b.srew").exists()
    Path("a.srew").unlink()
    assert command(capsys, "convert", "a.tra", "-o", "b.tra")[0] == 0 and not Path("b.srew").exists()
