"""The certificate's width on the bistable switch, and how often it misses the truth."""

from time import process_time

import numpy as np

from npe2storm.api.run import solve
from npe2storm.bench.paper.truth import gaussian_switch, true_values
from npe2storm.bench.tables import Row
from npe2storm.problem import load_problem, load_transitions
from npe2storm.runtime.progress import track


def certified_widths(quick: bool) -> list[Row]:
    plan = [
        ("bistable", 10**5, 20),
        ("bistable", 10**6, 20),
        ("bistable_control", 10**6, 20),
        ("bistable", 10**7, 2),
    ]
    return [
        _measure(name, samples, 2 if quick else seeds)
        for name, samples, seeds in plan[: 3 if quick else None]
    ]


def _measure(name: str, samples: int, seeds: int) -> Row:
    problem = load_problem(name).changed(estimator={"method": "certified"}, assumptions={"lipschitz": 3.3})
    truth = true_values(problem, gaussian_switch)
    undecided, runs = (truth[0] > 0) & (truth[0] < 1), []
    for seed in track(range(seeds), f"Certifying {name}"):
        seeded, start = problem.changed(data={"samples": samples, "seed": seed}), process_time()
        answer = solve(seeded, load_transitions(seeded)).answers["reach"]
        assert answer.imdp_lower is not None and answer.imdp_upper is not None
        bounds = np.array([[answer.lower, answer.upper], [answer.imdp_lower, answer.imdp_upper]])
        missed = (truth.min(0) < bounds[:, 0]).any() or (truth.max(0) > bounds[:, 1]).any()
        runs.append([*(bounds[:, 1] - bounds[:, 0])[:, undecided].mean(1), missed, process_time() - start])
    width, model_width, missed, seconds = np.transpose(runs)
    return {
        "problem": name,
        "samples per action": samples,
        "seeds": seeds,
        "mean width": width.mean(),
        "interval model's": model_width.mean(),
        "seeds with a miss": int(missed.sum()),
        "CPU seconds": round(np.median(seconds), 1),
    }
