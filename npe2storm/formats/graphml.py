"""A model as a graph, for networkx and for viewers that read GraphML."""

from pathlib import Path

import networkx as nx
import numpy as np

from npe2storm.errors import InputError
from npe2storm.formats import text
from npe2storm.formats.streams import create
from npe2storm.imdp import IntervalMDP

MAX_TRANSITIONS = 2_000_000  # networkx needs about a kilobyte for each


def to_networkx(model: IntervalMDP) -> nx.MultiDiGraph:
    """Nodes have `labels`, separated by spaces, and `initial`. An edge's key is its action's position
    among the state's own, and it has `action`, `lower` and `upper`."""
    if model.n_transitions > MAX_TRANSITIONS:
        raise InputError(f"a graph is limited to {MAX_TRANSITIONS:,} transitions; use a model format")
    graph = nx.MultiDiGraph()
    labels = text.words_by_state(model.labels, model.n_states).str.strip_chars()
    graph.add_nodes_from(
        (state, {"labels": words, "initial": initial})
        for state, (words, initial) in enumerate(zip(labels, model.is_initial.tolist()))
    )
    row = np.repeat(np.arange(model.n_rows), np.diff(model.row_start))
    rows = text.row_table(model, list(model.action_names))[row].iter_rows()
    for (state, position, action), target, lower, upper in zip(
        rows, model.target.tolist(), model.lower.tolist(), model.upper.tolist()
    ):
        graph.add_edge(state, target, position, action=action, lower=lower, upper=upper)
    return graph


def write(model: IntervalMDP, path: Path) -> list[Path]:
    graph = nx.MultiDiGraph()
    source = to_networkx(model)
    graph.add_nodes_from(source.nodes(data=True))
    # GraphML wants edge identifiers that are unique in the whole file.
    graph.add_edges_from((*ends, i, data) for i, (*ends, data) in enumerate(source.edges(data=True)))
    with create(path) as file:
        nx.write_graphml(graph, file, named_key_ids=True)
    return [path]
