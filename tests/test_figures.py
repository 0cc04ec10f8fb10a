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
    assert not any(row["contradicted"] or row["Storm agrees"] is False for row in rows.values())
    for each in BENCHMARKS:
        if f"| `{each.example}` |" in README:
            row = rows[each.example]
            digits = 2 if each.published_mean else 4
            ours = [row[key] and f"{row[key]:.{digits}f}" for key in ("checked: mean lower", "mean lower")]
            peer = f"{each.published_mean:.2f}" if each.published_mean else "0.9994, from other starts"
            assert f"| `{each.example}` | {peer} | {ours[0] or 'too large'} | {ours[1]} |" in README
    parcel = rows["package_delivery"]
    own, checked = (floor(1000 * parcel[key]) / 1000 for key in ("mean lower", "checked: mean lower"))
    assert f"From {parcel['samples']:,} samples" in README
    assert f"at least {own}, of which Storm confirms {checked}." in README


def test_the_cover():
    accuracy = table("accuracy")
    means = accuracy.group_by("system").agg(pl.col("coverage").mean())["coverage"]
    assert (
        f"On {len(means)} known systems" in README
        and f"at least {floor(100 * means.min())}% of the cells" in README
    )
    assert f"at any one size is {accuracy['coverage'].min():.0%}." in README
    cover = pl.concat(
        [table(f"starts-{source}")["cover"].cast(float) for source in ("recorded", "simulator")]
    )
    assert (
        f"held in {floor(100 * cover.mean())}% of the runs, and in {100 * cover.min():g}% on the worst"
        in README
    )


def test_the_speed():
    gains = table("speed-step")["speed-up"]
    assert f"{floor(gains.min())} to {floor(gains.max())} times as fast" in README
    assert f"the worst takes {table('speed-unbounded')['intervals, Pmax'].max():g} times" in README
