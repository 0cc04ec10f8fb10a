"""The PRISM language, flat: one variable that numbers the states, and one command for each row."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lark import Token, Tree, UnexpectedInput

from npe2storm.arrays import Bools
from npe2storm.formats import flat_annotations, text
from npe2storm.formats.common import NotFlat, blank_labels, legal_actions, legal_labels, legal_variables
from npe2storm.formats.flat_annotations import NUMBER
from npe2storm.formats.prism_explicit import from_entries
from npe2storm.formats.streams import create
from npe2storm.imdp import IntervalMDP, ModelError, numbers_the_states
from npe2storm.runtime.parsers import parser_of

# Only `init true endinit` makes Storm and PRISM keep every state and their order.
_INITIAL = 'The initial states are those labelled "{}"; the init block only keeps the states in order.'
_UPDATE = rf"(?:(?:{NUMBER}|\s*\[{NUMBER},{NUMBER}\]\s*):)?\s*\(\s*NAME\s*'\s*=\s*[0-9]+\s*\)\s*"
_COMMAND = rf"^\[\s*\w*\s*\]\s*NAME\s*=\s*[0-9]+\s*->{_UPDATE}(?:\+{_UPDATE})*;$"
_DEADLOCKS = 10**6  # states without a command that are always read; beyond, most may just be unused values


def write(model: IntervalMDP, path: Path) -> list[Path]:
    model = flat_annotations.with_actions_for_rewards(model)
    stuck = _true_deadlocks(model)
    if stuck.any():  # both tools label the states that have no command
        model = replace(model, labels={name: on for name, on in model.labels.items() if name != "deadlock"})
    labels, variables, index = legal_labels(model, allowed=()), legal_variables(model), "s"
    if numbers_the_states(variables):
        index, _ = variables.popitem()
    while index in variables:
        index += "_"
    start = _start_label(labels)
    while not np.array_equal(labels.setdefault(start, model.is_initial), model.is_initial):
        start += "_"
    rows = text.row_table(model, legal_actions(model))
    heads = rows.select(pl.format(f"  [{{}}] {index}={{}} -> ", "action", "state")).to_series()
    with create(path) as file:
        file.write(
            f"{text.comment_lines(model, allowed=())}// {_INITIAL.format(start)}\n"
            f"{'dtmc' if model.is_chain else 'mdp'}\n\n"
            f"module imdp\n  {index} : [0..{model.n_states - 1}];\n".encode()
        )
        parts = (
            pl.when("opens").then("head"),
            *text.probability(model),
            f":({index}'=",
            pl.col("target"),
            pl.when("closes").then(pl.lit(");\n")).otherwise(pl.lit(") + ")),
        )
        text.write_transitions(file, model, path.name, *parts, skipped=stuck[model.state_of_row], head=heads)
        file.write(b"endmodule\n\ninit true endinit\n\n")
        for name, values in variables.items():
            file.write(flat_annotations.formula(name, values, index).encode())
        for name, states in labels.items():
            file.write(
                f'label "{name}" = {flat_annotations.condition(np.flatnonzero(states), index)};\n'.encode()
            )
        file.writelines(lines.encode() for lines in flat_annotations.reward_sections(model, index))
    return [path]


def reserved_labels(model: IntervalMDP) -> tuple[str, ...]:
    """Those that this format keeps under their own name."""
    return ("deadlock",) if _true_deadlocks(model).any() else ()


def _true_deadlocks(model: IntervalMDP) -> Bools:
    """The states labelled "deadlock" if all of them only loop and earn nothing by it, and otherwise none."""
    stuck = model.labels.get("deadlock", np.zeros(model.n_states, bool))
    if not stuck.any():
        return stuck
    first, rows = model.row_start[model.state_start], model.state_start[:-1]
    loops = (np.diff(first) == 1) & (model.target[first[:-1]] == np.arange(model.n_states))
    for reward in model.rewards.values():
        loops &= reward.action[rows] == 0
    return stuck & loops[stuck].all() & ~stuck.all()


def _start_label(labels: dict[str, Bools]) -> str:
    """It gains underscores where "start" already means something else."""
    return max((name for name in labels if name.rstrip("_") == "start"), default="start")


def read(path: Path) -> IntervalMDP:
    comments: list[str] = []
    outline, formulas, items, parts, variable = [], [], [], [], None
    for block in text.read_blocks(path, "//", comments, errors="replace"):
        is_item = block["text"].str.contains(flat_annotations.REWARD_LINE)
        is_command = block["text"].str.starts_with("[") & ~is_item
        is_formula = block["text"].str.starts_with("formula ")
        outline += block.filter(~is_command & ~is_item & ~is_formula).rows()
        formulas += block["text"].filter(is_formula).to_list()
        items.append(block.filter(is_item))
        if is_command.any():
            commands = block.filter(is_command)
            variable = variable or commands["text"].str.extract(r"\]\s*([A-Za-z_0-9]+)")[0] or "s"
            parts.append(_read_commands(commands, variable))
    kind, _, name, last, first, *declarations = _parse_outline(outline)
    n_states = int(last) + 1
    if not parts or name != variable:
        raise NotFlat("expected one command a line, such as [go] s=0 -> [0.4,0.6]:(s'=1) + ...;")
    entries = pl.concat(parts)
    if len(beyond := entries.filter(pl.max_horizontal("state", "target") >= n_states)):
        raise ModelError(f"line {beyond['choice'][0]}: {name} is declared to run from 0 to {last}")
    declares_initial = any(tree.data == "initial" for tree in declarations)
    if n_states > 2 * len(entries) + _DEADLOCKS * declares_initial:
        raise NotFlat(f"most values of {name} are unused")
    if kind == "dtmc" and entries["choice"].n_unique() > entries["state"].n_unique():
        raise NotFlat("a state of this chain has several commands")

    labels = _read_labels([tree for tree in declarations if tree.data != "rewards"], name, n_states)
    labels.setdefault("init", np.arange(n_states) == int(first or 0))
    if not labels["init"].any():
        raise ModelError(f"there is no initial state; {name} runs from 0 to {last}")
    start, has_all_states = _start_label(labels), bool(labels["init"].all())
    if has_all_states and np.any(labels.get(start)):
        labels["init"] = labels[start]
    variables = dict(flat_annotations.read_formula(line, name, n_states) for line in formulas)
    model = from_entries(
        entries, labels, n_states,
        comment="\n".join(line for line in comments if line != _INITIAL.format(start)),
        is_chain=kind == "dtmc", is_ordinary=not entries["bracketed"].any(),
        variables=variables or {str(name): np.arange(n_states)}, only_reachable_count=not has_all_states,
    )  # fmt: skip

    rewards, rest = {}, pl.concat(items)
    has_command = np.bincount(entries["state"], minlength=n_states) > 0
    sections = [tree.children for tree in declarations if tree.data == "rewards"]
    for number, (opening, title, closing) in enumerate(sections, 1):
        inside = pl.col("line").is_between(outline[opening.line - 1][0], outline[closing.line - 1][0])
        reward = flat_annotations.read_reward(rest.filter(inside), model, name, has_command)
        rewards[title[1:-1] if title else str(number)], rest = reward, rest.filter(~inside)
    if len(rest) or len(rewards) < len(sections):
        raise NotFlat("each reward must stand in a section, and each section needs its own name")
    return replace(model, rewards=rewards) if rewards else model


def _read_commands(lines: pl.DataFrame, variable: str) -> pl.DataFrame:
    if len(other := lines.filter(~pl.col("text").str.contains(_COMMAND.replace("NAME", variable)))):
        raise NotFlat(f"line {other['line'][0]}: this command is more than a row of numbers")
    guard, updates = lines["text"].str.splitn("->", 2).struct.unnest()
    entries = (
        lines.with_columns(
            state=text.read_indices(lines, guard.str.extract(r"=(.*)"), "the state is too large"),
            action=guard.str.extract(r"^\[\s*(\w*)").cast(pl.Categorical),
            update=updates.str.split(")"),
        )
        .explode("update")
        .filter(~pl.col("update").str.ends_with(";"))
    )
    value, target = entries["update"].str.splitn("=", 2).struct.unnest()
    value = value.str.splitn("(", 2).struct.field("field_0").str.strip_chars("+: \t").replace("", "1")
    targets = text.read_indices(entries, target, "the target is too large")
    lower, upper, bracketed = text.read_bounds(entries, value)
    return entries.select(
        "state", "action", choice="line", target=targets, lower=lower, upper=upper, bracketed=bracketed
    )


def _parse_outline(lines: list[tuple[int, str]]) -> list[Any]:
    try:
        return parser_of("flat_prism").parse("\n".join(words for _, words in lines)).children
    except UnexpectedInput as error:
        place = f"line {lines[error.line - 1][0]}" if lines else "line 1"
        raise NotFlat(f"{place}: this is truncated, or more than one flat module with labels") from None


def _read_labels(declarations: list[Tree], variable: str, n_states: int) -> dict[str, Bools]:
    conditions = {}
    for tree in declarations:
        name = str(tree.children[0])[1:-1] if tree.data == "label" else "init"
        if name in conditions:
            raise ModelError(f'the label "{name}" is defined twice; keep one')
        conditions[name] = tree.children[-1]
    labels = blank_labels(conditions, n_states)
    for name, condition in conditions.items():
        _mark(condition, variable, labels[name])
    return labels


def _mark(condition: Tree, variable: str, states: Bools) -> None:
    for term in condition.iter_subtrees():
        words = [str(word) for word in term.children if isinstance(word, Token)]
        if set(words[::2]) - {variable}:
            raise NotFlat(f"a label uses a name other than {variable}")
        if term.data == "everywhere":
            states[:] = True
        elif words:
            states[int(words[1]) : int(words[-1]) + 1] = True
