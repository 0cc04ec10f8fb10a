"""PRISM's explicit files: transitions in `.tra`, labels in `.lab`, and more beside them."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from npe2storm.arrays import Bools
from npe2storm.formats import prism_annotations, text
from npe2storm.formats.common import assemble, blank_labels, legal_actions, legal_labels, require_count
from npe2storm.formats.prism_annotations import existing_sibling, sibling
from npe2storm.formats.streams import create
from npe2storm.formats.text import refuse
from npe2storm.imdp import IntervalMDP, ModelError


def write(model: IntervalMDP, path: Path) -> list[Path]:
    """With no comments but the rewards' names, since PRISM 4.10.1 refuses them."""
    sizes = [model.n_states, *[model.n_rows] * (not model.is_chain), model.n_transitions]
    heads, tails = text.row_table(model, legal_actions(model)).select(
        head=pl.format("{} ", "state") if model.is_chain else pl.format("{} {} ", "state", "position"),
        tail=pl.when(pl.col("action") == "").then(pl.lit("\n")).otherwise(pl.format(" {}\n", "action")),
    )
    with create(path) as file:
        file.write(f"{' '.join(map(str, sizes))}\n".encode())
        parts = pl.col("head"), pl.col("target"), " ", *text.probability(model), pl.col("tail")
        text.write_transitions(file, model, path.name, *parts, head=heads, tail=tails)

    labels = {"init": model.is_initial, "deadlock": np.zeros(model.n_states, bool), **legal_labels(model)}
    words = text.words_by_state({str(i): states for i, states in enumerate(labels.values())}, model.n_states)
    states = words.alias("words").to_frame().with_row_index("state")
    header = " ".join(f'{i}="{name}"' for i, name in enumerate(labels))
    lines = states.filter(pl.col("words") != "").select(pl.format("{}:{}\n", "state", "words")).to_series()
    written, others = [path], prism_annotations.tables(model, path)
    for other, head, body in chain([(sibling(path, ".lab"), header, lines)], others):
        with create(other) as file:
            file.write(f"{head}\n{body.str.join('').item()}".encode())
        written.append(other)
    return written


def read(path: Path) -> IntervalMDP:
    blocks = (block for block in text.read_blocks(path, "#") if len(block))
    first = next(blocks, pl.DataFrame({"line": [1], "text": [""]}))
    refuse(
        first.head(1),
        ~pl.col("text").str.contains(r"^[0-9]{1,18}(\s+[0-9]{1,18}){1,2}$"),
        "expected the numbers of states, choices (unless it is a chain) and transitions",
    )
    n_states, *n_rows, n_transitions = map(int, first["text"][0].split())
    entries = pl.concat([_read_entries(block, is_chain=not n_rows) for block in chain([first[1:]], blocks)])
    require_count("transitions", n_transitions, len(entries))
    if len(beyond := entries.filter(pl.max_horizontal("state", "target") >= n_states)):
        raise ModelError(f"line {beyond['line'][0]}: the header allows only the states 0 to {n_states - 1}")
    require_count("states", n_states, len(np.union1d(entries["state"].unique(), entries["target"].unique())))
    model_type = {"is_chain": not n_rows, "is_ordinary": not entries["bracketed"].any()}
    if n_rows:
        require_count("choices", n_rows[0], entries.n_unique(["state", "choice"]))
        renamed = entries.filter(pl.col("action") != pl.col("action").first().over("state", "choice"))
        if len(renamed):
            raise ModelError(f"line {renamed['line'][0]}: the transitions of a choice must share one action")

    labels = {"init": np.arange(n_states) == 0}  # PRISM's choice when there is no .lab
    if file := existing_sibling(path, ".lab"):
        with text.naming(file):
            labels = _read_labels(file, n_states)
    variables = {}
    if file := existing_sibling(path, ".sta"):
        with text.naming(file):
            variables = prism_annotations.read_variables(file, n_states)
    model = from_entries(entries, labels, n_states, variables=variables, **model_type)
    rewards = prism_annotations.read_rewards(path, model)
    return replace(model, rewards=rewards) if rewards else model


def from_entries(
    entries: pl.DataFrame, labels: dict[str, Bools], n_states: int, **fields: Any
) -> IntervalMDP:
    """From transitions with `state`, `choice`, `target`, `lower`, `upper` and `action`, in any order.
    As in PRISM, a state that has none gets a self-loop and the label "deadlock"."""
    entries = entries.select("state", "choice", "target", "lower", "upper", "action")
    stuck = np.bincount(entries["state"], minlength=n_states) == 0
    if stuck.any():
        labels["deadlock"] = labels.get("deadlock", stuck) | stuck
        loops = pl.DataFrame({"state": np.flatnonzero(stuck)}).with_columns(
            choice=0, target="state", lower=1.0, upper=1.0, action=pl.lit("")
        )
        entries = pl.concat([entries, loops.cast(entries.schema)])
    key = entries["state"].cast(pl.Int64) * 2**31 + entries["choice"]
    if not key.is_sorted():
        entries, key = entries.sort(key, maintain_order=True), key.sort()
    row_start = np.flatnonzero(np.diff(key, prepend=-1))
    rows = entries[row_start]
    return assemble(
        np.searchsorted(rows["state"], np.arange(n_states + 1)),
        np.r_[row_start, len(entries)],
        entries["target"].to_numpy(),
        entries["lower"].to_numpy(),
        entries["upper"].to_numpy(),
        labels,
        *text.number_names(rows["action"].cast(pl.String)),
        **fields,
    )


def _read_entries(lines: pl.DataFrame, is_chain: bool) -> pl.DataFrame:
    indices = ("state", "target") if is_chain else ("state", "choice", "target")
    rule = f"expected `{' '.join(indices).upper()} PROBABILITY`, and optionally an action"
    words = lines["text"]
    if words.str.contains(r"\s\s|[\s&&[^ ]]|[\[,] | [\],]").any():
        words = words.str.replace_all(r"\s+", " ").str.replace_many(
            ["[ ", " , ", " ,", ", ", " ]"], ["[", ",", ",", ",", "]"], leftmost=True
        )
    *numbers, value, action = words.str.splitn(" ", len(indices) + 2).struct.unnest()
    refuse(lines, value.is_null() | action.str.contains(r"[ \[]").fill_null(False), rule)
    columns = {name: text.read_indices(lines, number, rule) for name, number in zip(indices, numbers)}
    lower, upper, bracketed = text.read_bounds(lines, value)
    return pl.DataFrame(
        {"choice": np.zeros(len(lines), np.int32), **columns, "lower": lower, "upper": upper}
    ).with_columns(line=lines["line"], action=action.fill_null("").cast(pl.Categorical), bracketed=bracketed)


def _read_labels(path: Path, n_states: int) -> dict[str, Bools]:
    lines = text.read_lines(path, "#")
    if not len(lines):
        raise ModelError('there is no header such as 0="init" 1="goal"')
    refuse(
        lines.head(1),
        ~pl.col("text").str.contains(r'^([0-9]{1,9}\s*=\s*"[^"]*"\s*)+$'),
        'expected a header such as 0="init" 1="goal"',
    )
    declared = re.findall(r'([0-9]+)\s*=\s*"([^"]*)"', lines["text"][0])
    names = {int(number): name for number, name in declared}
    refuse(lines.head(1), np.array([len(names) < len(declared)]), "each label needs a number of its own")
    lines, rule = lines[1:], "expected a state and the numbers of its labels, as in `4: 0 2`"
    refuse(lines, ~pl.col("text").str.contains(r"^[0-9]+\s*:[0-9\s]*$"), rule)
    state, rest = lines["text"].str.splitn(":", 2).struct.unnest()
    pairs = (
        lines.with_columns(state=state, label=rest.str.extract_all("[0-9]+")).explode("label").drop_nulls()
    )
    states, numbers = (text.read_indices(pairs, pairs[column], rule) for column in ("state", "label"))
    refuse(pairs, states >= n_states, f"the states run from 0 to {n_states - 1}")
    refuse(pairs, ~np.isin(numbers, list(names)), "the header does not declare this label")
    labels = blank_labels(names.values(), n_states)
    for number, name in names.items():
        labels[name][states[numbers == number]] = True
    return labels
