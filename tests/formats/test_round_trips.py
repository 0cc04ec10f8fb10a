import gzip
import re
import tarfile
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from interval_models import build, described, random_model

from npe2storm import InputError, Reward, convert, load_model
from npe2storm.engines.induced_chain import induced_chain
from npe2storm.formats import text

SUFFIXES = [".drn", ".prism", ".tra", ".umb"]

SMALL = build([[{0: (1e-30, 0.5), 1: (0.5, 1)}, {1: 1}], [{1: 1}], [{0: 1}]], {"goal": [1, 2], "never": []})


def round_trip(model, path):
    copy = load_model(convert(model, path)[0])
    if ".prism" in path.suffixes:
        del copy.labels["start"]  # how this format marks the initial states
    return copy


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["interval MDP", "interval chain", "MDP", "chain"])
def test_a_model_comes_back_bit_for_bit(kind, suffix, packing, tmp_path):
    rng = np.random.default_rng(0)
    model = random_model(rng, 70, actions=3, grain=997)
    model = replace(model, initial=np.array([3, 64]), labels=model.labels | {"never": np.zeros(70, bool)})
    if "interval" not in kind:
        p = model.upper / np.repeat(model.row_sums(model.upper), np.diff(model.row_start))
        model = replace(model, lower=p, upper=p, is_ordinary=True)
    if "chain" in kind:
        model = replace(induced_chain(model, np.zeros((1, 70), int)), action_names=("",))
    path = tmp_path / f"model{suffix}{packing}"
    assert described(round_trip(model, path)) == described(model)
    assert path.read_bytes().startswith(b"\x1f\x8b") == bool(packing)


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_rows_may_straddle_blocks(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 7)
    monkeypatch.setattr(text, "_BLOCK", 300)
    model = random_model(np.random.default_rng(1), 20, actions=3, successors=6)
    assert described(round_trip(model, tmp_path / f"model{suffix}")) == described(model)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_awkward_names_become_legal_and_stay_apart(suffix, tmp_path):
    labels = {'a"; b\n': SMALL.labels["goal"], "F": ~SMALL.labels["goal"]}
    model = replace(SMALL, action_names=("-0.5", "0.5"), labels=labels, comment="two\nlines")
    copy = round_trip(model, tmp_path / f"model{suffix}")
    assert [copy.action_names[a] for a in copy.action[:2]] == ["m0_5", "_0_5"]
    assert described(copy)["labels"] == {"a___b_": [1, 2], "F_": [0]}
    assert suffix == ".tra" or copy.comment.startswith("two\nlines\nThe label ")


def test_the_explicit_files_are_as_strict_as_prism_needs(tmp_path):
    """Brackets round every entry, single spaces, no comments, and an initial state."""
    assert [file.read_text() for file in convert(replace(SMALL, comment="no"), tmp_path / "model.tra")] == [
        "3 4 5\n0 0 0 [1e-30,0.5] a0\n0 0 1 [0.5,1.0] a0\n0 1 1 [1.0,1.0] a1\n"
        "1 0 1 [1.0,1.0] a0\n2 0 0 [1.0,1.0] a0\n",
        '0="init" 1="deadlock" 2="goal" 3="never"\n0: 0\n1: 2\n2: 2\n',
        "(s)\n0:(0)\n1:(1)\n2:(2)\n",
    ]


def test_a_program_keeps_unreachable_states_and_empty_labels(tmp_path):
    (file,) = convert(SMALL, tmp_path / "model.prism.gz")
    lines = gzip.decompress(file.read_bytes()).decode().splitlines()
    assert {"mdp", "init true endinit", 'label "never" = false;', 'label "start" = s=0;'} < set(lines)
    assert "  [a0] s=0 -> [1e-30,0.5]:(s'=0) + [0.5,1.0]:(s'=1);" in lines


def test_the_initial_states_of_a_program_do_not_depend_on_its_comments(tmp_path):
    model = replace(SMALL, labels={"start": SMALL.labels["goal"]})
    (file,) = convert(model, tmp_path / "model.prism")
    file.write_text(file.read_text().partition("\n")[2])
    assert described(load_model(file))["labels"] == {"start": [1, 2], "start_": [0]}
    assert load_model(file).initial.tolist() == [0]


def test_a_scattered_label_survives_its_brackets(tmp_path):
    model = build([[{s: 1}] for s in range(500)], {"even": range(0, 500, 2)})
    assert described(round_trip(model, tmp_path / "model.prism")) == described(model)


def test_graphml_has_an_edge_for_each_transition(tmp_path):
    graph = nx.read_graphml(convert(SMALL, tmp_path / "model.graphml")[0], node_type=int)
    assert graph.number_of_edges() == 5 and graph.nodes[1] == {"labels": "goal", "initial": False}
    assert list(graph[0][1].values()) == [
        {"action": "a0", "lower": 0.5, "upper": 1},
        {"action": "a1", "lower": 1, "upper": 1},
    ]


def annotated(kind):
    rng = np.random.default_rng(0)
    model = random_model(rng, 300, actions=3)
    if kind == "chain":
        model = replace(induced_chain(model, np.zeros((1, 300), int)), action_names=("",))
    variables = {
        "s": rng.integers(-200, 200, 300),
        "on": rng.random(300) < 0.5,
        "level": rng.integers(4, size=300) / 3e7,
        "large": np.full(300, 2**40),
    }
    rewards = {
        name: Reward(*(rng.integers(3, size=size) / 7 for size in (model.n_states, model.n_rows)))
        for name in ("time", "Time", "cost")
    }
    return replace(model, variables=variables, rewards=rewards)


def annotations(model):
    rewards = [(name, r.state.tolist(), r.action.tolist()) for name, r in model.rewards.items()]
    return rewards, [(name, v.dtype.kind, v.tolist()) for name, v in model.variables.items()]


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".tra.gz"])
@pytest.mark.parametrize("kind", ["MDP", "chain"])
def test_rewards_and_variables_come_back(kind, suffix, tmp_path):
    model = annotated(kind)
    copy = round_trip(model, tmp_path / f"model{suffix}")
    assert described(copy) == described(model) and annotations(copy) == annotations(model)


def test_rows_that_share_a_name_keep_their_own_rewards_in_a_program(tmp_path):
    model = annotated("MDP")
    model = replace(model, action_names=("",), action=np.zeros(model.n_rows, int))
    assert annotations(round_trip(model, tmp_path / "model.prism")) == annotations(model)


def test_another_models_rewards_are_not_left_to_be_taken_for_ours(tmp_path):
    convert(annotated("MDP"), tmp_path / "model.tra")
    (tmp_path / "model1.srew").write_text("edited")
    with pytest.raises(InputError, match="model1.srew holds another model's rewards"):
        convert(SMALL, tmp_path / "model.tra")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_deadlocks_stay_deadlocks(suffix, tmp_path, caplog):
    states = [[{1: 0.25, 2: 0.75}], [{1: 1}], [{2: 1}]]
    model = build(states, {"deadlock": [1, 2]}, action_names=("",), is_ordinary=True)
    assert described(round_trip(model, tmp_path / f"model{suffix}")) == described(model) and not caplog.text


def test_a_name_that_must_change_is_announced(tmp_path, caplog):
    convert(replace(SMALL, labels={"deadlock": np.ones(3, bool)}), tmp_path / "model.prism")
    convert(replace(SMALL, labels={"a-b": np.ones(3, bool)}), tmp_path / "model.tra")
    assert caplog.messages == [
        "The label 'deadlock' is written deadlock_.",
        "The label 'a-b' is written a_b.",
    ]


def test_umb_identifiers_have_no_capitals(tmp_path):
    model = replace(SMALL, labels={"Goal": SMALL.labels["goal"], "goal": SMALL.labels["never"]})
    assert described(round_trip(model, tmp_path / "model.umb")) == described(model)
    with tarfile.open(tmp_path / "model.umb") as archive:
        assert all(re.fullmatch(r"[0-9a-z_/-]+\.(bin|json)", name) for name in archive.getnames())
