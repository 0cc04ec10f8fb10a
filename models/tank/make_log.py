"""Writes log.csv, which is synthetic: a water tank with a pump, a leak and bursts of demand."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

ROWS, STEP = 3000, timedelta(minutes=10)


def step(level, pump, rng):
    """The level in metres ten minutes later, with the pump at that percentage."""
    demand = rng.gamma(2, 0.07, np.shape(level))
    return np.maximum(level + 0.005 * pump - 0.06 * np.sqrt(level) - demand, 0)


def log(rng):
    """An operator changes the pump now and then, mostly to the side that the level calls for."""
    yield "Time,Level (m),Pump (%)"
    level, pump = 2.0, 50
    for row in range(ROWS):
        if rng.random() < 0.3 or not 0.4 < level < 3.5:
            need = np.clip((3.5 - level) / 3.1, 0, 1)
            pump = 50 * rng.binomial(2, need)
        reading = "" if rng.random() < 0.002 else f"{level:.3f}"  # the sensor drops out
        if not 1200 <= row < 1250:  # the logger was off
            yield f"{datetime(2025, 3, 1) + row * STEP:%Y-%m-%d %H:%M},{reading},{pump}"
        level = step(level, pump, rng)


if __name__ == "__main__":
    Path(__file__).with_name("log.csv").write_text("\n".join(log(np.random.default_rng(0))) + "\n")
