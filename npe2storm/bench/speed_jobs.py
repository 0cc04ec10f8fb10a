"""Whole jobs as users run them, each in a process of its own: at the usual size, and with ten times as much
of one thing."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from npe2storm.bench.tables import Row
from npe2storm.runtime.progress import track

USUAL = {"samples": 50_000, "cells": 20, "actions": 3, "steps": 5, "runs": 2000}
LARGER = {name: 10 * size for name, size in USUAL.items()} | {"cells": 63}  # on each of two axes
SETTINGS = (
    "data.samples={samples}", "state.x1.cells={cells}", "state.x2.cells={cells}", "inputs.u.levels={actions}",
    'properties.arrive=Pmax=? [ G<={steps} "target" ]',
)  # fmt: skip
ASKED = shlex.join(["integrator_2d", *(word for each in SETTINGS for word in ("--set", each))])
# The arguments of a command, or Python code; and what grows. Some read what those before them wrote.
JOBS = {
    "run": (f"run {ASKED} -o out{{samples}}", "samples cells actions steps"),
    "run again": (f"run {ASKED} --set 'regions.target=x1 <= 7' -o out{{samples}}", "samples"),
    "run in Python": (
        f"import npe2storm as n; n.run(n.load_problem('integrator_2d', *{SETTINGS}))",
        "samples",
    ),
    "run on a log": ("""run tank --set 'properties.steady=Pmax=? [ G<={steps} "band" ]' -o log""", "steps"),
    "run from a start": ("run building_7d --set data.samples={samples} -o start", "samples"),
    "export": (f"export {ASKED} -o model{{cells}}.umb", "cells"),
    "check": ("""check model{cells}.umb 'Pmax=? [ G<={steps} "target" ]'""", "cells steps"),
    "convert": ("convert model{cells}.umb -o model.drn", "cells"),
    "fit": (f"fit {ASKED} -o law.npz", "samples"),
    "sample": (f"sample {ASKED} -o samples{{samples}}.csv", "samples"),
    "init": ("init samples{samples}.csv", "samples"),
    "validate": (f"validate {ASKED} --runs {{runs}}", "runs"),
    "lipschitz": ("lipschitz paper_linear --set data.samples={samples}", "samples"),
}


def jobs(quick: bool) -> list[Row]:
    with TemporaryDirectory() as folder:
        return [row for name in track(JOBS, "Timing whole jobs") for row in _rows(name, Path(folder), quick)]


def _rows(name: str, folder: Path, quick: bool) -> Iterator[Row]:
    """Nothing is compiled at first, as after installing. A job that compiles is timed once more."""
    (text, growing), before = JOBS[name], set(folder.rglob("*"))
    usual = _cost(text.format_map(USUAL), folder)
    if any(file.suffix == ".nbc" for file in set(folder.rglob("*")) - before):
        yield {"job": f"{name}, compiling"} | usual
        for file in set(folder.glob("*/fit-*.npz")) - before:
            file.unlink()
        usual = _cost(text.format_map(USUAL), folder)
    yield {"job": name} | usual
    for size in () if quick else growing.split():
        larger = _cost(text.format_map(USUAL | {size: LARGER[size]}), folder)
        ratios = {f"{key} ratio": round(larger[key] / usual[key], 1) for key in usual}
        yield {"job": name, "ten times the": size} | larger | ratios


def _cost(text: str, folder: Path) -> dict[str, float]:
    """CPU time with that of Storm's process, and the peak memory of the larger of the two."""
    arguments = ["-c", text] if text.startswith("import") else ["-m", "npe2storm", *shlex.split(text)]
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / "compiled")}
    with (folder / "output.txt").open("w+b") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=settings, stdout=output, stderr=output
        )
        _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{text} failed: {Path(output.name).read_text(errors='replace')[-500:]}")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"seconds": round(used.ru_utime + used.ru_stime, 1), "GB": round(peak, 2)}
