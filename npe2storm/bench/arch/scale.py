"""How time and memory grow with the samples, the transitions and the cells."""

from pathlib import Path
from typing import Any

from npe2storm.bench.arch.measure import cost, in_fresh_process
from npe2storm.bench.tables import Row


def scale(folder: Path, quick: bool) -> list[Row]:
    """Whole runs of the example `bistable`, without landing states. Its model is dense, so transitions go
    with cells squared."""
    many, sides = (100_000, (10, 18)) if quick else (1_000_000, (30, 52))
    series = {
        "samples": [(many, 10), (10 * many, 10)],
        "transitions": [(20_000, side) for side in sides],
        "cells": [(100_000, 100 if quick else 500)],
    }
    in_fresh_process(_whole_run, 500, 10, folder)  # so that no row pays for compiling
    rows: list[Row] = []
    for name, sizes in series.items():
        first, *larger = (in_fresh_process(_whole_run, *size, folder) for size in sizes)
        rows.append({"growing": name} | first)
        for row in larger:
            ratios = {f"{key} ratio": round(row[key] / first[key], 1) for key in ("seconds", "GB")}
            rows.append({"growing": name} | row | ratios)
    return rows


def _whole_run(samples: int, side: int, folder: Path) -> dict[str, Any]:
    import npe2storm
    from npe2storm.problem import load_problem

    problem = load_problem("bistable")
    state = {name: {"range": [0, 1], "cells": side} for name in problem.names}
    problem = problem.changed(state=state, data={"samples": samples}, model={"landing": False})
    result, seconds, memory = cost(lambda: npe2storm.run(problem, folder, format="umb"))
    return {
        "samples": samples,
        "cells": result.space.n_cells,
        "transitions": result.model.n_transitions if result.model else "not built",
        "seconds": round(seconds, 1),
        "GB": round(memory, 2),
    }
