"""The command for the paper's Algorithm 1."""

from dataclasses import asdict

from npe2storm.cli.options import Json, ProblemArgument, Scheduler, Settings, Workers, print_json, problem_of


def lipschitz(
    problem: ProblemArgument,
    settings: Settings = None,
    json: Json = False,
    workers: Workers = 1,
    scheduler: Scheduler = None,
) -> None:
    """Estimate the Lipschitz constant of the transition density (the paper's Algorithm 1).

    Under methods other than "paper", the slope is that of a local linear fit,
    the bandwidth is scaled to the noise, and given second_derivative the range
    allows for a peak on the edge.

    The JSON has estimate, lower and upper; and per action by_variable, margin
    (Theorem 3.14), error_at_a_point (Theorem 3.8) and error_everywhere
    (Corollary 3.11).
    """
    from npe2storm.routes.lattice.lipschitz import estimate_lipschitz
    from npe2storm.runtime.executors import open_executor

    with open_executor(workers, scheduler) as executor:
        constant = estimate_lipschitz(problem_of(problem, settings), executor=executor)
    if json:
        print_json(asdict(constant))
        return
    print(f"Lipschitz constant of the transition density: about {constant.estimate:.4g}")
    if constant.upper is not None:
        print(f"Asymptotic range, not a confidence interval: [{constant.lower:.4g}, {constant.upper:.4g}]")
        error = max(action.error_everywhere or 0 for action in constant.actions.values())
        print(f"The paper's asymptotic confidence bound on the estimate's error: {error:.3g}")
    for name, action in constant.actions.items():
        slopes = ", ".join(f"{variable} {slope:.4g}" for variable, slope in action.by_variable.items())
        print(f"  {name}: {slopes} (from {constant.repeats} x {action.samples:,} samples)")
    for note in constant.notes:
        print(note)
