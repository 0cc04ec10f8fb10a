"""Programs mean what they mean in PRISM, though Storm builds them."""

import json

import numpy as np
import pytest

from npe2storm import InputError, check, load_model

pytest.importorskip("stormpy")


def built(folder, text, **constants):
    (folder / "m.pm").write_text(text)
    return load_model(folder / "m.pm", constants)


def test_decimals_that_sum_to_one_are_accepted(tmp_path):
    splits = "".join(f"[] s=0 -> {p / 100}:(s'=1) + (1-{p / 100}):(s'=2);" for p in range(1, 100))
    text = f"mdp module m s:[0..3]; {splits} [] s=1 -> 0.7:(s'=1) + 0.2:(s'=2) + 0.1:(s'=3); endmodule"
    assert built(tmp_path, text).lower[:198:2] == pytest.approx(np.arange(1, 100) / 100)


@pytest.mark.parametrize(
    ("condition", "states"),
    [
        ("s=0 => s=1 => false", [0, 1, 2, 3]),
        ("!s=0", [1, 2, 3]),
        ("!s=0 & !s>2", [1, 2]),
        ("s<2 <=> s=1 | s=3", [1, 2]),
        ("s=0 <=> s=1 => s=2", [0, 1, 2]),
        ("s = 2^1^2", [2]),
        ("-s^2 = 4", [2]),
        ("pow(-2, s) = 4", [2]),
        ("pow(minus, s) = -8", [3]),
        ("pow(-0.5, s) = 0.25", [2]),
        ("s - -1 = 2", [1]),
        ("(s=0 ? 1 : s=1 ? 2 : 3) = 2", [1]),
        ("func(floor, s/2) = 1", [2, 3]),
        ("mod(s-2, 3) = 2", [1]),
        ("s<2 = s>0", [1]),
        ("round(s/2) = 1", [1, 2]),
        ("log(s+1, 2) = 1", [1]),
    ],
)
def test_expressions_are_read_as_by_prism(condition, states, tmp_path):
    counter = "dtmc const minus = -2; module m s:[0..3]; [] s<3 -> (s'=s+1); endmodule"
    model = built(tmp_path, f'{counter} label "a" = {condition};')
    assert model.variables["s"][model.labels["a"]].tolist() == states


def test_what_only_storm_would_refuse(tmp_path):
    model = built(
        tmp_path,
        """
        label "floor_" = full;
        const top = half * 2; formula full = ma = top; const half; prob p = 1/4;
        module player ma : [0..top]; idle : bool; [smg] !full -> p:(ma'=ma+1) + 1-p:true; endmodule
        module other = player [ma=mb, idle=busy, smg=go] endmodule
        global first : [-2..0] init -1;
        rewards [smg] true : 2; endrewards rewards "none" endrewards rewards ma=1 : 1; endrewards
        """,
        half=1,
    )
    assert (model.n_states, model.is_chain, set(model.action_names)) == (9, False, {"", "smg", "go"})
    assert list(model.variables) == ["first", "ma", "idle", "mb", "busy"]
    assert list(model.rewards) == ["1", "none", "3"] and (model.variables["first"] == -1).all()
    assert np.array_equal(model.rewards["3"].state, model.variables["ma"] == 1)


def test_a_constant_must_fit_its_type(tmp_path):
    with pytest.raises(InputError, match="N is declared int, so it cannot be 0.5"):
        built(tmp_path, "const N; module m s:[0..N]; [] true -> true; endmodule", N=0.5)


def test_jani_is_built_with_its_constants_and_variables(tmp_path):
    step = {"ref": "x", "value": {"op": "+", "left": "x", "right": 1}}
    edge = {
        "location": "l",
        "guard": {"exp": {"op": "<", "left": "x", "right": "N"}},
        "destinations": [
            {"location": "l", "probability": {"exp": 0.25}, "assignments": [step]},
            {"location": "l", "probability": {"exp": 0.75}},
        ],
    }
    counter = {"kind": "bounded", "base": "int", "lower-bound": 0, "upper-bound": "N"}
    done = {"op": "=", "left": "x", "right": "N"}
    soon = {"op": "Pmax", "exp": {"op": "U", "left": True, "right": done, "step-bounds": {"upper": 2}}}
    everywhere = {"op": "filter", "fun": "min", "states": {"op": "initial"}, "values": soon}
    model = {
        "jani-version": 1,
        "name": "counter",
        "type": "dtmc",
        "constants": [{"name": "N", "type": "int"}],
        "variables": [{"name": "x", "type": counter, "initial-value": 0}],
        "automata": [
            {"name": "a", "locations": [{"name": "l"}], "initial-locations": ["l"], "edges": [edge]}
        ],
        "properties": [{"name": "soon", "expression": everywhere}],
        "system": {"elements": [{"automaton": "a"}]},
    }
    (tmp_path / "m.jani").write_text(json.dumps(model))
    checked = check(tmp_path / "m.jani", constants={"N": 2})
    assert not checked.results[0].refused
    assert check(checked.model, "P=? [ F<=N x=N ]").results[0].lower[0] == 1 / 16
    assert checked.results[0].lower[0] == 1 / 16 and checked.model.variables["x"].tolist() == [0, 1, 2]
