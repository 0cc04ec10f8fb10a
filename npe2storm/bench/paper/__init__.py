"""`npe2storm bench paper`: the paper's Examples 5.1 to 5.6, the certificate, and the estimator's speed."""

import logging
from pathlib import Path

from npe2storm.bench.paper import constants, verification
from npe2storm.bench.paper.certified import certified_widths
from npe2storm.bench.paper.speed import speed
from npe2storm.bench.tables import write_table
from npe2storm.runtime.threads import one_blas_thread


def run(out: Path, quick: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("npe2storm").setLevel(logging.WARNING)  # or each run would announce its model's size
    examples = [
        constants.example_5_1,
        constants.example_5_2,
        constants.example_5_3,
        verification.example_5_4,
        verification.example_5_5,
        verification.example_5_6,
    ]
    for number, example in enumerate(examples, 1):
        write_table(example(out, quick), out, f"example_5_{number}", f"Example 5.{number}")
    write_table(constants.constant_of_5_6(quick), out, "example_5_6_constant", "Example 5.6, constant")
    write_table(certified_widths(quick), out, "certified", "Certified bounds on the bistable switch, L = 3.3")
    with one_blas_thread():  # as in a run, and the same for both sides
        write_table(speed(quick), out, "speed", "The paper's abstraction on 40 x 40 cells")
