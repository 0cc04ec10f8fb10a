"""The README's figures are those of the tables in docs/figures."""

from math import floor
from pathlib import Path

import polars as pl

from npe2storm.bench.arch import BENCHMARKS

ROOT = Path(__file__).parents[1]
README = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())


def table(name):
    return pl.read_csv(ROOT / "docs" / "figures" / f"{name}.csv")


def test_every_table_is_described():
    page = (ROOT / "docs" / "measurements.md").read_text(encoding="utf-8")
    assert [
        file.name for file in (ROOT / "docs" / "figures").iterdir() if f"(figures/{file.name})" not in page
    ] == []


def test_the_benchmarks():
    rows = {row["benchmark"]: row for row in table("arch").iter_rows(named=True)}
    assert list(rows) == [each.example for each in BENCHMARKS] and f"has all {len(rows)}," in README
    for kind in ("", "proved: "):
        assert not any(
            row[f"{kind}contradicted"] or row[f"{kind}Storm agrees"] is False for row in rows.values()
        )
    for each in (each for each in BENCHMARKS if each.published_mean):
        row, peer = rows[each.example], f"{each.published_mean:.2f}"
        proved, sampled = ("", peer) if "from data" in each.published else (peer, "")
        cells = (
            f"`{each.example}`",
            proved,
            f"{row['proved: mean lower']:.2f}",
            sampled,
            f"{row['mean lower']:.2f}",
        )
        assert " ".join(f"| {' | '.join(cells)} |".split()) in README
        assert row["Storm agrees"] and row["proved: Storm agrees"]
    assert f"and we prove {rows['building_deviation']['proved: largest lower']:.2f}." in README
    parcel = rows["package_delivery"]
    assert f"From {parcel['samples']:,} samples" in README and parcel["Storm agrees"]
    assert f"at least {floor(1000 * parcel['mean lower']) / 1000}, and Storm confirms that." in README


def test_the_cover():
    accuracy = table("accuracy")
    means = accuracy.group_by("system").agg(pl.col("coverage").mean())["coverage"]
    assert (
        f"On {len(means)} known systems" in README
        and f"at least {floor(100 * means.min())}% of the cells" in README
    )
    assert f"at any one size is {accuracy['coverage'].min():.0%}." in README
    assert f"over {accuracy.group_by('system').agg(pl.col('seeds').sum())['seeds'].min()} runs with" in README
    cover = table("starts-recorded")["cover"]
    assert (
        f"held in {floor(100 * cover.mean())}% of the runs, and in {100 * cover.min():g}% on the worst"
        in README
    )


def test_the_speed():
    gains = table("speed-step")["speed-up"]
    assert f"{floor(gains.min())} to {floor(gains.max())} times as fast" in README
    worst = max(table("speed-unbounded")[f"intervals, {query}"].max() for query in ("Pmax", "Pmin", "Rmin"))
    assert f"the worst takes {worst:g} times" in README
