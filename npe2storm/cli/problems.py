"""The commands that work on a problem."""

import logging
from importlib import import_module
from pathlib import Path
from shlex import quote
from typing import Annotated, Literal

import typer

from npe2storm.cli.options import (
    Actions,
    Engine,
    Flat,
    Force,
    Json,
    Landing,
    Law,
    ProblemArgument,
    Scheduler,
    Settings,
    Transitions,
    Workers,
    print_json,
    problem_of,
)
from npe2storm.cli.terminal import print_summary


def run(
    problem: ProblemArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Write the model, tables and report here."),
    ] = None,
    engine: Engine = "both",
    format: Annotated[
        Literal["drn", "prism", "tra", "umb"] | None,
        typer.Option(help="The model's format. Default: umb, and drn and prism too for a small model."),
    ] = None,
    law: Law = None,
    transitions: Transitions = None,
    landing: Landing = None,
    flat: Flat = None,
    actions: Actions = None,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Estimate, abstract, export, check, cross-validate and report."""
    from npe2storm.api.run import run
    from npe2storm.report.document import result_document
    from npe2storm.report.summary import exit_status, summarise
    from npe2storm.report.text import fact_text

    asked = problem_of(
        problem, settings, transitions=transitions, landing=landing, flat=flat, actions=actions
    )
    result = run(
        asked, out, engine=engine, format=format, law=law, workers=workers, scheduler=scheduler, force=force
    )
    if json:
        print_json(result_document(result))
    else:
        print_summary(summarise(result))
        typer.echo(
            fact_text(
                "Report", str(out / "report.html") if out else "none; add -o DIR for the report and files"
            )
        )
    raise typer.Exit(exit_status(result))


def export(
    problem: ProblemArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Ends in .drn, .prism, .tra or .umb.")
    ],
    law: Law = None,
    transitions: Transitions = None,
    landing: Landing = None,
    flat: Flat = None,
    actions: Actions = None,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write the interval MDP, its properties and its table of states."""
    from npe2storm.api.export import export

    asked = problem_of(
        problem, settings, transitions=transitions, landing=landing, flat=flat, actions=actions
    )
    _print_written(export(asked, out, law=law, workers=workers, scheduler=scheduler, force=force), json)


def fit(
    problem: ProblemArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="The law's file, such as law.npz.")
    ],
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Fit the transition law once, for `run --law` and `export --law` to answer many questions from."""
    from npe2storm.api.fit import fit
    from npe2storm.laws.learned.law_file import LawOutput
    from npe2storm.runtime.outputs import spare_inputs

    loaded = problem_of(problem, settings)
    spare_inputs([out], loaded.files)
    LawOutput(out, force).claim([out.name])
    _print_written([fit(loaded, workers=workers, scheduler=scheduler).save(out, force)], json)


def sample(
    problem: ProblemArgument,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Ends in .csv, .tsv, .parquet or .npz.")
    ] = None,
    samples: Annotated[int | None, typer.Option(help="In place of the problem's number.")] = None,
    points_only: Annotated[
        bool,
        typer.Option("--points-only", help="Only the states and actions, for a simulator run elsewhere."),
    ] = False,
    keep_cache: Annotated[
        bool,
        typer.Option("--keep-cache", help="Keep the cache, though the simulator was mended. Needs no -o."),
    ] = False,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a simulator's samples as a data file."""
    from npe2storm.api.sample import sample

    if out is None and not keep_cache:
        raise typer.BadParameter("name the file to write", param_hint="--out")
    loaded = problem_of(problem, settings)
    sample(
        loaded,
        out,
        samples=samples,
        points_only=points_only,
        keep_cache=keep_cache,
        workers=workers,
        scheduler=scheduler,
        force=force,
    )
    _print_written([path for path in (loaded.cache if keep_cache else None, out) if path], json)


def validate(
    problem: ProblemArgument,
    runs: Annotated[int, typer.Option(min=10, max=10**7, help="Simulated runs from each start.")] = 2000,
    cells: Annotated[
        int, typer.Option(min=0, max=10**4, help="Sampled cells to start simulated runs from.")
    ] = 12,
    folds: Annotated[int, typer.Option(min=2, max=100, help="Blocks of data, each held out in turn.")] = 5,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Hold predictions against what happens, on the simulator or on held-out data.

    With a simulator, it follows each property's policy from the initial set, and
    from a point in each of some cells, for at most 1,000 steps without a
    horizon. A threshold on all policies is tested under the worst. Disturbances
    are random, or at the corners of their ranges.

    With recorded data, each block is predicted from the others. On a lattice, a
    log with one action and no disturbance is tested on its P properties, over
    stretches that do not overlap. Other data are tested on single steps, under
    their recorded action, or the six commonest combinations of inputs.

    A count gets Clopper and Pearson's interval, and a reward's mean Student's.
    """
    import npe2storm.validation as validation

    logging.getLogger("npe2storm").setLevel(logging.WARNING)  # or every block would announce its model's size
    found = validation.validate(
        problem_of(problem, settings),
        runs=runs,
        cells=cells,
        folds=folds,
        workers=workers,
        scheduler=scheduler,
    )
    if json:
        print_json(found.document())
    else:
        typer.echo(found)
    raise typer.Exit(int(found.contradicted or found.not_markov))


def init(
    source: Annotated[
        str | None, typer.Argument(metavar="[EXAMPLE or DATA]", help="Without it, the examples are listed.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The example's new folder, or the new problem file.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to ask about.")] = None,
    below: Annotated[float | None, typer.Option(help="Ask whether it stays below this.")] = None,
    above: Annotated[float | None, typer.Option(help="Ask whether it stays above this.")] = None,
    within: Annotated[
        str | None, typer.Option(metavar="TIME", help="For how long: steps, or as in 90min, 24h, 7d.")
    ] = None,
    json: Json = False,
) -> None:
    """Copy a shipped example, or draft a problem file from a data file or a Gymnasium id.

    With --target, up to two further columns join the state, if each cuts the
    held-out error of the target's next or extreme value by 5%. Without it, the
    draft keeps a log's first four measured columns if together they pass the
    Markov test. If not, it keeps the first that is no function of another, with
    the inputs that move it and any lags, means or clocks that complete it.
    """
    from npe2storm.api.init import init
    from npe2storm.problem import examples

    if source is None:
        if json:
            print_json({"examples": examples()})
        else:
            width = max(map(len, examples()))
            typer.echo("\n".join(f"{name:{width}}  {text}" for name, text in examples().items()))
        return
    path = init(source, out, target=target, below=below, above=above, within=within)
    _print_written([path], json)
    if not json:
        typer.echo(f"Look it over, then: npe2storm run {quote(str(path))} -o out")


def bench(
    suite: Annotated[Literal["paper", "arch", "accuracy", "speed", "starts"], typer.Argument()],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="For tables and plots. Default: out/SUITE."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A smaller version of the suite.")] = False,
    force: Force = False,
) -> None:
    """Run a benchmark suite."""
    from npe2storm.runtime.outputs import Output

    output = Output(out or Path("out", suite), "measurements", force)
    with output.writing(f"{suite}.md", f"{suite}.csv") as scratch:
        import_module(f"npe2storm.bench.{suite}").run(scratch, quick)


def _print_written(paths: list[Path], json: bool) -> None:
    if json:
        print_json({"files": [str(path) for path in paths]})
    else:
        typer.echo("\n".join(f"Wrote {path}" for path in paths))
