"""Storm's explicit format, in Storm's and PRISM's spelling."""

import re
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from npe2storm.arrays import Floats
from npe2storm.formats import text
from npe2storm.formats.common import (
    assemble,
    blank_labels,
    legal_actions,
    legal_labels,
    legal_rewards,
    legal_variables,
    require_count,
)
from npe2storm.formats.streams import create, open_text
from npe2storm.formats.text import refuse
from npe2storm.imdp import IntervalMDP, ModelError, Reward, Variables

# The format knows a label only through the states that carry it.
_EMPTY_LABELS = "Labels that no state carries:"
_LONGEST_HEADER = 1000  # lines
_VALUATION = r"^//\s*\[.*\]$"  # a comment after a state's line
_REWARDS = r"^\s*\[((?:[^\[\]]|\[[^\[\]]*\])*)\]"


def write(model: IntervalMDP, path: Path) -> list[Path]:
    labels, rewards = legal_labels(model), legal_rewards(model)
    header = text.comment_lines(model)
    if empty := [name for name, states in labels.items() if not states.any()]:
        header += f"// {_EMPTY_LABELS} {' '.join(empty)}\n"
    header += (
        f"@type: {'DTMC' if model.is_chain else 'MDP'}\n"
        f"@value_type: {'double' if model.is_ordinary else 'double-interval'}\n"
        f"@parameters\n\n@reward_models\n{' '.join(rewards)}\n"
        f"@nr_states\n{model.n_states}\n@nr_choices\n{model.n_rows}\n@model\n"
    )
    words = text.words_by_state({"init": model.is_initial, **labels}, model.n_states)
    if rewards:
        words = _reward_lists([reward.state for reward in rewards.values()]) + words
    if model.variables:
        words += _valuations(legal_variables(model))
    heads = text.row_table(model, legal_actions(model)).select(
        pl.format(
            "{}\taction {}{}\n",
            pl.when(pl.col("position") == 0)
            .then(pl.format("state {}{}\n", "state", pl.lit(words.gather(model.state_of_row))))
            .otherwise(pl.lit("")),
            pl.when(pl.col("action") == "").then(pl.col("position").cast(pl.String)).otherwise("action"),
            pl.lit(_reward_lists([reward.action for reward in rewards.values()]) if rewards else ""),
        )
    )
    with create(path) as file:
        file.write(header.encode())
        parts = (
            pl.when("opens").then("head"),
            "\t\t",
            pl.col("target"),
            " : ",
            *text.probability(model, ", "),
            "\n",
        )
        text.write_transitions(file, model, path.name, *parts, head=heads.to_series())
    return [path]


def _reward_lists(columns: list[Floats]) -> pl.Series:
    values = pl.concat_str([pl.lit(pl.Series(column)) for column in columns], separator=", ")
    return pl.select(pl.format(" [{}]", values)).to_series()


def _valuations(variables: Variables) -> pl.Series:
    terms = [
        pl.lit(pl.Series([f"!{name}", name]).gather(values.astype(np.uint32)))
        if values.dtype == bool
        else pl.format(f"{name}={{}}", pl.lit(pl.Series(values)))
        for name, values in variables.items()
    ]
    return pl.select(pl.format("\n//[{}]", pl.concat_str(terms, separator="\t& "))).to_series()


def read(path: Path) -> IntervalMDP:
    comments: list[str] = []
    blocks = text.read_blocks(path, "//", comments, kept=_VALUATION)
    header, body = _split_header(next(blocks, None))
    heads, transitions, valuations, count = [], [], [], 0
    intervals = "interval" in header.get("value_type", "") or header["type"].startswith("I")
    for block in chain([body], blocks):
        is_comment = block["text"].str.starts_with("//")
        valuations.append(block.filter(is_comment))
        block = block.filter(~is_comment)
        is_head = block["text"].str.contains(r"^[A-Za-z]")
        heads.append(block.with_columns(start=(~is_head).cast(pl.Int64).cum_sum() + count).filter(is_head))
        lines = block.filter(~is_head)
        target, value = lines["text"].str.splitn(":", 2).struct.unnest()
        rule = "expected a transition such as `3 : [0.4, 0.6]`"
        refuse(lines, value.is_null(), rule)
        targets = text.read_indices(lines, target, rule)
        lower, upper, bracketed = text.read_bounds(lines, value.str.strip_chars())
        transitions.append((targets, lower, upper))
        count, intervals = count + len(lines), intervals or bracketed

    lines = (
        pl.concat(heads)
        .with_columns(
            pl.col("text")
            .str.extract_groups(
                r"(?i)^(?:state\s+(?<state>\d+)|action\s+(?<action>[^\s\[]+))(?<rest>[\s\[].*)?$"
            )
            .alias("parts")
        )
        .unnest("parts")
    )
    is_state = lines["state"].is_not_null()
    refuse(lines, ~is_state & lines["action"].is_null(), "expected `state NUMBER LABELS` or `action NAME`")
    before_action = lines["start"].shift(-1, fill_value=count) > lines["start"]
    refuse(lines, is_state & before_action, "an `action` line must come before this state's transitions")
    states, actions = lines.filter(is_state), lines.filter(~is_state)
    if not len(states) or not is_state[0] or lines["start"][0]:
        raise ModelError("the line after @model must be `state 0`")
    numbers = text.read_indices(states, states["state"], "the number is too large")
    refuse(states, numbers != np.arange(len(states)), "the states must be numbered 0, 1, 2, ... in order")
    require_count("states", _count(header, "nr_states"), len(states))
    require_count("choices", _count(header, "nr_choices"), len(actions))

    empty = [line for line in comments if line.startswith(_EMPTY_LABELS)]
    carried = (
        states.select(name=pl.col("rest").str.extract_all(r'"[^"]*"|\[[^"]*\]|[^\s\[]+'), state=numbers)
        .explode("name")
        .filter(~pl.col("name").str.starts_with("["))
        .group_by(pl.col("name").str.strip_chars('"'), maintain_order=True)
        .agg("state")
    )
    unused = [name for line in empty for name in line.removeprefix(_EMPTY_LABELS).split()]
    labels = blank_labels([*carried["name"], *unused], len(states))
    for name, members in zip(carried["name"], carried["state"]):
        labels[name][members.to_numpy()] = True
    targets, lower, upper = map(np.concatenate, zip(*transitions))
    del transitions
    return assemble(
        np.r_[is_state.arg_true().to_numpy() - numbers, len(actions)],
        np.r_[actions["start"].to_numpy(), count],
        targets,
        lower,
        upper,
        labels,
        *text.number_names(actions["action"]),
        is_chain=header["type"].endswith("DTMC"),
        comment="\n".join(line for line in comments if line not in empty),
        is_ordinary=not intervals,
        rewards=_read_rewards(path, header.get("reward_models", "").split(), states, actions),
        variables=_read_variables(pl.concat(valuations), states),
    )


def _read_rewards(path: Path, names: list[str], *tables: pl.DataFrame) -> dict[str, Reward]:
    """From the brackets in the tables of states and of actions. A line without them earns nothing."""
    lists = [table["rest"].str.extract(_REWARDS).str.extract_all(r"\[[^\]]*\]|[^,\s]+") for table in tables]
    size = max(
        len(names), *(int(column.list.len().fill_null(0).to_numpy().max(initial=0)) for column in lists)
    )
    if size > len(names):  # only a space shows where a structure without a name stands
        with open_text(path) as file:
            line = re.search(r"(?i)@reward_models.*\n([^@\n]*)", "".join(islice(file, _LONGEST_HEADER)))
        names = (line[1].split(" ") if line else []) + [""] * size
    for table, column in zip(tables, lists):
        refuse(
            table, (column.list.len() != size).fill_null(False), f"expected {size} rewards in the brackets"
        )
    return {
        names[i] or str(i + 1): Reward(
            *(
                _reward_values(table, column.list.get(i).fill_null("0"))
                for table, column in zip(tables, lists)
            )
        )
        for i in range(size)
    }


def _reward_values(lines: pl.DataFrame, entries: pl.Series) -> Floats:
    low, high = entries.str.strip_chars("[]").str.splitn(",", 2).struct.unnest()
    least, greatest = text.read_numbers(low), text.read_numbers(high.fill_null(low))
    refuse(lines, np.isnan(least) | np.isnan(greatest), "expected rewards such as [2, 0.5]")
    return np.where(least == greatest, least, np.nan)


def _read_variables(comments: pl.DataFrame, states: pl.DataFrame) -> Variables:
    """From comments such as //[x=1 & !b], if every state has one."""
    owners = np.searchsorted(states["line"], comments["line"]) - 1
    if not np.array_equal(owners, np.arange(len(states))):
        return {}
    terms = comments["text"].str.strip_chars("/[] \t").str.split("&")
    variables = {}
    for position in range(len(terms[0]) if terms.list.len().n_unique() == 1 else 0):
        column = terms.list.get(position).str.strip_chars()
        name, value = column.str.splitn("=", 2).struct.unnest()
        names = name.filter(name != "").str.strip_chars("! ").unique()
        # Storm 2.0 leaves a blank for a Boolean that is true.
        values = text.read_values(value.fill_null((~column.str.starts_with("!")).cast(pl.String)))
        if len(names) == 1 and names[0].isidentifier() and values is not None:
            variables[names[0]] = values
    return variables


def _split_header(block: pl.DataFrame | None) -> tuple[dict[str, str], pl.DataFrame]:
    """Each `@key`'s value, and the lines after `@model`."""
    header: dict[str, str] = {}
    for index, (line, words) in enumerate([] if block is None else block.head(_LONGEST_HEADER).iter_rows()):
        if words.startswith("//"):
            continue
        if entry := re.fullmatch(r"@(\w+)\s*:?\s*(.*)", words):
            key = entry[1].lower()
            header[key] = entry[2]
        elif header:
            header[key] = f"{header[key]} {words}".strip()
        else:
            raise ModelError(f"line {line}: expected `@type: MDP` or `@type: DTMC`; comments start with //")
        if key == "model" and block is not None:
            header["type"] = header.get("type", "").upper()
            if header["type"] not in ("MDP", "DTMC", "IMDP", "IDTMC"):
                raise ModelError(f"the @type must be MDP or DTMC, not {header['type'][:40]!r}")
            if header.get("parameters") or header.get("placeholders"):
                raise ModelError("parameters and placeholders are not supported; export it with numbers")
            return header, block.slice(index + 1)
    raise ModelError("there is no `@model` line after the header; the file is truncated, or it is not DRN")


def _count(header: dict[str, str], key: str) -> int | None:
    if key == "nr_choices" and key not in header:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", header.get(key, "")):
        raise ModelError(f"the header needs @{key}, with a whole number on the next line")
    return int(header[key])
