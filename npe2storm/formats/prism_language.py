"""The PRISM language, flat: one variable that numbers the states, and one command for each row."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lark import Lark, Token, Tree, UnexpectedInput

from npe2storm.arrays import Bools
from npe2storm.formats import text
from npe2storm.formats.common import NotFlat, blank_labels, legal_actions, legal_labels
from npe2storm.formats.prism_explicit import from_entries
from npe2storm.imdp import IntervalMDP, ModelError

# Only `init true endinit` makes Storm and PRISM keep every state and their order.
_INITIAL = 'The initial states are those labelled "{}"; the init block only keeps the states in order.'
_NUMBER = r"\s*[-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?(?:/[0-9]+)?|(?i:nan|inf))\s*"
_UPDATE = rf"(?:(?:{_NUMBER}|\s*\[{_NUMBER},{_NUMBER}\]\s*):)?\s*\(\s*NAME\s*'\s*=\s*[0-9]+\s*\)\s*"
_COMMAND = rf"^\[\s*\w*\s*\]\s*NAME\s*=\s*[0-9]+\s*->{_UPDATE}(?:\+{_UPDATE})*;$"
_TERMS_PER_BRACKET = 100  # PRISM's parser recurses on long disjunctions


def write(model: IntervalMDP, path: Path) -> list[Path]:
    labels = legal_labels(model, allowed=())
    start = _start_label(labels)
    while not np.array_equal(labels.setdefault(start, model.is_initial), model.is_initial):
        start += "_"
    actions = legal_actions(model)
    heads = text.row_table(model, actions).select(pl.format("  [{}] s={} -> ", "action", "state")).to_series()
    with text.create(path) as file:
        file.write(
            f"{text.comment_lines(model)}// {_INITIAL.format(start)}\n"
            f"{'dtmc' if model.is_chain else 'mdp'}\n\n"
            f"module imdp\n  s : [0..{model.n_states - 1}];\n".encode()
        )
        parts = (
            pl.when("opens").then("head"),
            *text.probability(model),
            ":(s'=",
            pl.col("target"),
            pl.when("closes").then(pl.lit(");\n")).otherwise(pl.lit(") + ")),
        )
        text.write_transitions(file, model, path.name, *parts, head=heads)
        file.write(b"endmodule\n\ninit true endinit\n\n")
        for name, states in labels.items():
            file.write(f'label "{name}" = {_condition(states)};\n'.encode())
    return [path]


def _start_label(labels: dict[str, Bools]) -> str:
    """It gains underscores where "start" already means something else."""
    return max((name for name in labels if name.rstrip("_") == "start"), default="start")


def _condition(states: Bools) -> str:
    runs = np.flatnonzero(np.diff(states, prepend=False, append=False)).reshape(-1, 2).tolist()
    terms = [f"s={begin}" if end == begin + 1 else f"(s>={begin} & s<={end - 1})" for begin, end in runs]
    while len(terms) > _TERMS_PER_BRACKET:
        starts = range(0, len(terms), _TERMS_PER_BRACKET)
        terms = [f"({' | '.join(terms[i : i + _TERMS_PER_BRACKET])})" for i in starts]
    return " | ".join(terms) or "false"


def read(path: Path) -> IntervalMDP:
    comments: list[str] = []
    outline, parts, variable = [], [], None
    for block in text.read_blocks(path, "//", comments):
        is_command = block["text"].str.starts_with("[")
        outline += block.filter(~is_command).rows()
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
    if n_states > 2 * len(entries):
        raise NotFlat(f"most values of {name} are unused")
    if kind == "dtmc" and entries["choice"].n_unique() > entries["state"].n_unique():
        raise NotFlat("a state of this chain has several commands")

    labels = _read_labels(declarations, name, n_states)
    labels.setdefault("init", np.arange(n_states) == int(first or 0))
    if not labels["init"].any():
        raise ModelError(f"there is no initial state; {name} runs from 0 to {last}")
    start = _start_label(labels)
    if labels["init"].all() and np.any(labels.get(start)):
        labels["init"] = labels[start]
    comment = "\n".join(line for line in comments if line != _INITIAL.format(start))
    fields = {"is_chain": kind == "dtmc", "is_ordinary": not entries["bracketed"].any()}
    return from_entries(entries, labels, n_states, comment=comment, **fields)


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
    grammar = (files("npe2storm") / "grammars" / "flat_prism.lark").read_text(encoding="utf-8")
    try:
        return Lark(grammar, parser="lalr").parse("\n".join(words for _, words in lines)).children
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
