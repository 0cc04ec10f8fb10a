"""The files beside a `.tra` that say more of its states and rows: `.sta`, `.srew` and `.trew`."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.arrays import Floats, Ints
from npe2storm.formats import text
from npe2storm.formats.common import legal_rewards, legal_variables, require_count, reward_by_row
from npe2storm.formats.streams import is_gzip
from npe2storm.formats.text import refuse
from npe2storm.imdp import IntervalMDP, ModelError, Reward, Variables


def sibling(path: Path, suffix: str, number: int | str = "") -> Path:
    """`model.lab` for `model.tra`, and `model.lab.gz` for `model.tra.gz`. A number follows the stem."""
    if is_gzip(path):
        return path.with_name(sibling(path.with_suffix(""), suffix, number).name + path.suffix)
    return path.with_name(f"{path.stem}{number}{suffix.upper() if path.suffix.isupper() else suffix}")


def existing_sibling(path: Path, suffix: str, number: int | str = "") -> Path | None:
    """Beside a gzipped file it may also be plain."""
    bases = (path, path.with_suffix("")) if is_gzip(path) else (path,)
    return next((file for base in bases if (file := sibling(base, suffix, number)).exists()), None)


def reward_files(path: Path) -> Iterator[list[Path | None]]:
    """The `.srew` and `.trew` of each structure. Several are numbered: model1.srew, model2.srew."""
    if any(files := [existing_sibling(path, suffix) for suffix in (".srew", ".trew")]):
        yield files
        return
    for number in count(1):
        files = [existing_sibling(path, suffix, number) for suffix in (".srew", ".trew")]
        if not any(files) or existing_sibling(path, ".tra", number):  # then they are that model's
            return
        yield files


def tables(model: IntervalMDP, path: Path) -> Iterator[tuple[Path, str, pl.Series]]:
    """Each file to write, with its header and its lines."""
    variables = legal_variables(model) or {"s": np.arange(model.n_states)}
    values = pl.concat_str([pl.lit(pl.Series(column)) for column in variables.values()], separator=",")
    lines = pl.select(pl.format("{}:({})\n", pl.int_range(model.n_states), values)).to_series()
    yield sibling(path, ".sta"), f"({','.join(variables)})", lines

    rewards = legal_rewards(model)
    for number, (name, reward) in enumerate(rewards.items(), 1):
        title, tag = f'# Reward structure "{name}"', number if len(rewards) > 1 else ""
        states = np.flatnonzero(reward.state)
        header = f"{title}\n# State rewards\n{model.n_states} {len(states)}"
        yield sibling(path, ".srew", tag), header, _lines(states, reward.state[states])

        row = np.repeat(np.arange(model.n_rows), np.diff(model.row_start))
        earning = np.flatnonzero((reward.action[row] != 0) & (model.upper > 0))
        row, is_mdp = row[earning], not model.is_chain
        state = model.state_of_row[row]
        sizes = [model.n_states, *[model.n_rows] * is_mdp, len(row)]
        columns = [state, *[row - model.state_start[state]] * is_mdp, model.target[earning]]
        header = f"{title}\n# Transition rewards\n{' '.join(map(str, sizes))}"
        yield sibling(path, ".trew", tag), header, _lines(*columns, reward.action[row])


def _lines(*columns: np.ndarray) -> pl.Series:
    return pl.select(pl.concat_str([pl.lit(pl.Series(c)) for c in columns], separator=" ") + "\n").to_series()


def read_variables(path: Path, n_states: int) -> Variables:
    lines = text.read_lines(path, "#")
    if not len(lines):
        raise ModelError("there is no header such as (x,y)")
    refuse(lines.head(1), ~pl.col("text").str.contains(r"^\(.*\)$"), "expected a header such as (x,y)")
    names, lines = [name.strip() for name in lines["text"][0][1:-1].split(",")], lines[1:]
    rule = f"expected a state and its {len(names)} values, as in 4:({','.join('0' * len(names))})"
    state, rest = lines["text"].str.splitn(":", 2).struct.unnest()
    refuse(lines, rest.str.count_matches(",").fill_null(-1) != len(names) - 1, rule)
    require_count("states in the .tra file", n_states, len(lines))
    order = np.argsort(states := text.read_indices(lines, state, rule))
    refuse(lines[order], states[order] != np.arange(n_states), "each state needs one line")
    columns = rest.str.strip_chars(" \t()").str.splitn(",", len(names)).struct.unnest()
    parsed = {name: text.read_values(column) for name, column in zip(names, columns)}
    return {name: values[order] for name, values in parsed.items() if values is not None}


def read_rewards(path: Path, model: IntervalMDP) -> dict[str, Reward]:
    rewards = {}
    for number, (on_states, on_transitions) in enumerate(reward_files(path), 1):
        comments: list[str] = []
        state = np.zeros(model.n_states)
        action: Floats = np.zeros(model.n_rows)
        if on_states:
            with text.naming(on_states):
                _, (states,), values = _read_entries(on_states, ["STATE"], model, comments)
                state[states] = values
        if on_transitions:
            with text.naming(on_transitions):
                action = _read_transition_rewards(on_transitions, model, comments)
        name = re.search(r'Reward structure:? "(.+)"', "\n".join(comments))
        rewards[name[1] if name else str(number)] = Reward(state, action)
    return rewards


def _read_transition_rewards(path: Path, model: IntervalMDP, comments: list[str]) -> Floats:
    columns = ["STATE", *["CHOICE"] * (not model.is_chain), "TARGET"]
    lines, (state, *choice, target), values = _read_entries(path, columns, model, comments)
    row, n = model.state_start[state] + sum(choice), model.n_states
    keys = np.repeat(np.arange(model.n_rows) * n, np.diff(model.row_start)) + model.target
    place = np.searchsorted(keys, row * n + target).clip(max=len(keys) - 1)
    absent = (keys[place] != row * n + target) | (row >= model.state_start[state + 1]) | (target >= n)
    refuse(lines, absent, "the model has no such transition")
    earned = np.zeros(model.n_transitions)
    earned[place] = values
    return reward_by_row(model.row_start, model.lower, model.upper, earned)


def _read_entries(
    path: Path, columns: list[str], model: IntervalMDP, comments: list[str]
) -> tuple[pl.DataFrame, list[Ints], Floats]:
    lines = text.read_lines(path, "#", comments)
    if not len(lines) or not re.fullmatch(r"[0-9]{1,18}(\s+[0-9]{1,18}){1,2}", lines["text"][0]):
        raise ModelError("expected a header with the numbers of states and of rewards")
    sizes, lines = lines["text"][0].split(), lines[1:]
    require_count("states", int(sizes[0]), model.n_states)
    require_count("rewards", int(sizes[-1]), len(lines))
    rule = f"expected `{' '.join(columns)} REWARD`"
    *indices, value = (
        lines["text"].str.replace_all(r"\s+", " ").str.splitn(" ", len(columns) + 1).struct.unnest()
    )
    refuse(lines, ~np.isfinite(values := text.read_numbers(value)), rule)
    numbers = [text.read_indices(lines, column, rule) for column in indices]
    refuse(lines, numbers[0] >= model.n_states, f"the states run from 0 to {model.n_states - 1}")
    return lines, numbers, values
