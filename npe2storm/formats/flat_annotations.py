"""Labels, variables and rewards in a flat PRISM program, all in terms of the state's number."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from npe2storm.arrays import Bools
from npe2storm.formats import text
from npe2storm.formats.common import NotFlat, legal_actions, legal_rewards
from npe2storm.imdp import IntervalMDP, Reward

NUMBER = r"\s*[-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?(?:/[0-9]+)?|(?i:nan|inf))\s*"
REWARD_LINE = rf"^(?:\[\s*(?<action>\w*)\s*\])?\s*(?<name>\w+)\s*=\s*(?<state>[0-9]+)\s*:(?<value>{NUMBER});$"
_TERMS_PER_BRACKET = 100  # PRISM's parser recurses on long disjunctions and sums


def condition(states: np.ndarray, index: str) -> str:
    """That holds in these states, whose numbers ascend."""
    cuts = np.flatnonzero(np.diff(states) > 1)
    firsts, lasts = np.r_[states[:1], states[cuts + 1]].tolist(), np.r_[states[cuts], states[-1:]].tolist()
    terms = [f"{index}={a}" if a == b else f"({index}>={a} & {index}<={b})" for a, b in zip(firsts, lasts)]
    return _joined(terms, " | ") or "false"


def _joined(terms: list[str], operator: str) -> str:
    while len(terms) > _TERMS_PER_BRACKET:
        starts = range(0, len(terms), _TERMS_PER_BRACKET)
        terms = [f"({operator.join(terms[i : i + _TERMS_PER_BRACKET])})" for i in starts]
    return operator.join(terms)


def formula(name: str, values: np.ndarray, index: str) -> str:
    """A variable of the model, as a formula that properties can use."""
    if values.dtype == bool:
        return f"formula {name} = {condition(np.flatnonzero(values), index)};\n"
    order = np.argsort(values, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(values[order])) + 1)
    terms = [f"({condition(states, index)} ? {values[states[0]].item()} : 0)" for states in groups]
    return f"formula {name} = {_joined(terms, ' + ')};\n"


def read_formula(line: str, index: str, n_states: int) -> tuple[str, np.ndarray]:
    """Only as `formula` writes it, which writing it again shows."""
    if not (parts := re.fullmatch(r"formula (\w+) = (.*);", line)):
        raise NotFlat("this formula is more than a table of values")
    *cases, rest = re.split(r"\? ([-+.e0-9]{1,30}) : 0\)", parts[2])
    conditions, texts = (cases[::2], cases[1::2]) if cases else ([rest], ["true"])
    if (values := text.read_values(pl.Series(texts))) is not None:
        column = np.zeros(n_states, values.dtype)
        for states, value in zip(conditions, values):
            for first, last in re.findall(
                rf"\b{index}>?=([0-9]{{1,10}})(?: & {index}<=([0-9]{{1,10}}))?", states
            ):
                column[int(first) : int(last or first) + 1] = value
        if formula(parts[1], column, index).rstrip() == line:
            return parts[1], column
    raise NotFlat(f"the formula {parts[1]} is more than a table of values")


def with_actions_for_rewards(model: IntervalMDP) -> IntervalMDP:
    """The language rewards an action by its name, so rows of a state that earn differently need two."""
    if not (rewards := legal_rewards(model)):
        return model
    rows = text.row_table(model, list(model.action_names))
    earnings = [pl.lit(pl.Series(reward.action)) for reward in rewards.values()]
    rows = rows.with_columns(**{f"reward {i}": column for i, column in enumerate(earnings)})
    clash = pl.any_horizontal(pl.col("^reward .*$").n_unique().over("state", "action") > 1)
    renamed = pl.when(clash).then(pl.format("{}__{}", "action", "position")).otherwise("action")
    names, action = text.number_names(rows.select(renamed).to_series())
    return replace(model, action_names=tuple(names), action=action)


def reward_sections(model: IntervalMDP, index: str) -> Iterator[str]:
    for name, reward in legal_rewards(model).items():
        states = pl.DataFrame({"value": reward.state}).with_row_index("state")
        rows = text.row_table(model, legal_actions(model)).with_columns(value=reward.action)
        yield f'\nrewards "{name}"\n'
        for table, line in (
            (states, pl.format(f"  {index}={{}} : {{}};\n", "state", "value")),
            (rows, pl.format(f"  [{{}}] {index}={{}} : {{}};\n", "action", "state", "value")),
        ):
            lines = table.filter(pl.col("value") != 0).select(line).to_series()
            yield lines.unique(maintain_order=True).str.join("").item()
        yield "endrewards\n"


def read_reward(lines: pl.DataFrame, model: IntervalMDP, index: str, has_command: Bools) -> Reward:
    """From the lines of one section."""
    items = lines["text"].str.extract_groups(REWARD_LINE).struct.unnest()
    states = text.read_indices(lines, items["state"], "the state is too large")
    values = text.read_numbers(items["value"])
    text.refuse(lines, ~np.isfinite(values), "a reward must be a finite number")
    if (items["name"] != index).any() or (states >= model.n_states).any():
        raise NotFlat(f"a reward's guard is not one value of {index}")
    totals = items.with_columns(state=states, value=values).group_by("state", "action").agg(pl.sum("value"))
    on_states = totals.filter(pl.col("action").is_null())
    state = np.zeros(model.n_states)
    state[on_states["state"].to_numpy()] = on_states["value"].to_numpy()
    rows = text.row_table(model, list(model.action_names))
    on_rows = rows.join(totals, on=["state", "action"], how="left", maintain_order="left")["value"]
    return Reward(state, on_rows.fill_null(0).to_numpy() * has_command[model.state_of_row])
