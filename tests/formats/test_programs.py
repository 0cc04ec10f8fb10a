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
        ("mod(s-2, 2) = 0", [0, 2]),
        ("pow(1-3, s) = 4 & pow(minus, 2) = 4", [2]),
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


def value(folder, text, query):
    checked = check(built(folder, text), query)
    assert checked.cross_check.agree is not False
    return checked.results[0].lower[checked.model.initial[0]]


@pytest.mark.parametrize("kind", ["dtmc", "mdp"])
def test_a_state_without_a_command_earns_as_a_state_but_not_by_an_action(kind, tmp_path):
    text = f"""{kind} module m s:[0..1]; b:bool; [] s=0 -> 0.5:(s'=0) + 0.5:(s'=1); endmodule
        rewards "state" s=1 : 1; endrewards rewards "both" true : 1; [] true : 10; endrewards"""
    assert value(tmp_path, text, 'R{"state"}max=? [ C<=3 ]') == 0.5 + 0.75
    assert value(tmp_path, text, 'R{"both"}max=? [ C<=2 ]') == 2 + 10 + 5
    assert value(tmp_path, text, 'Pmax=? [ X "deadlock" ]') == 0.5


def test_an_integer_needs_no_range(tmp_path):
    model = built(
        tmp_path, "global g:int; module m v:int init -3; [] v<0 -> (v'=v+1) & (g'=g-70000); endmodule"
    )
    assert model.variables["g"].tolist() == [0, -70000, -140000, -210000]


def test_interval_branches_may_meet(tmp_path):
    text = (
        "dtmc module m s:[0..2]; b:bool; [] true -> [0.4,0.6]:(s'=min(s+1,2)) + [0.4,0.6]:(s'=s); endmodule"
    )
    assert value(tmp_path, text, "P=? [ F<=2 s=2 ]") == pytest.approx(0.16)


def test_ranges_are_computed_in_each_copy_of_a_module(tmp_path):
    model = built(
        tmp_path,
        """const N = 8; const M = 32; formula top = mod(N, 5) + floor(log(N, 2)); formula full = x = top;
        module a x : [mod(-N, 2)..top] init round(N / 16); [] !full -> (x'=x+1); endmodule
        module b = a [x=y, N=M] endmodule""",
    )
    assert [(min(values), max(values)) for values in model.variables.values()] == [(1, 6), (2, 7)]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("module m s:[0..7/2]; endmodule", "line 1: the range and the start of s must be whole"),
        ("module m s:[0..1]; t:[0..s]; endmodule", "line 1: s is a variable"),
        ("const N = 7/2; module m s:[0..N]; endmodule", "N is declared int"),
        ("module m s:[0..1]; endmodule module n = k [s=t] endmodule", "no module k"),
        ("module m s:[0..1]; endmodule module m t:[0..1]; endmodule", "m is defined twice"),
    ],
)
def test_a_faulty_declaration_is_named(declaration, message, tmp_path):
    with pytest.raises(InputError, match=message):
        built(tmp_path, declaration)


def op(sign, left, right, **more):
    return {"op": sign, "left": left, "right": right} | {key.replace("_", "-"): v for key, v in more.items()}


def jani(folder, *properties, move=1):
    """From x = 0, it goes to `move` with chance 0.25 and earns 5, and otherwise to 2. A state earns x + 1."""
    ends = [
        {"location": "l", "probability": {"exp": p}, "assignments": [{"ref": "x", "value": x}, *more]}
        for p, x, more in ((0.25, move, [{"ref": "cost", "value": 5}]), (0.75, 2, []))
    ]
    transient = [{"ref": "cost", "value": op("+", "x", 1)}, {"ref": "won", "value": ONE}]
    automaton = {
        "name": "a",
        "locations": [{"name": "l", "transient-values": transient}],
        "initial-locations": ["l"],
        "edges": [{"location": "l", "guard": {"exp": op("=", "x", 0)}, "destinations": ends}],
    }
    model = {
        "jani-version": 1,
        "name": "m",
        "type": "dtmc",
        "constants": [{"name": "K", "type": "int", "value": op("%", -6, 4)}],
        "variables": [
            {"name": "x", "type": "int", "initial-value": 0},
            {"name": "F", "type": "bool", "initial-value": True},
            {"name": "cost", "type": "real", "initial-value": 0, "transient": True},
            {"name": "won", "type": "bool", "initial-value": False, "transient": True},
        ],
        "automata": [automaton],
        "system": {"elements": [{"automaton": "a"}]},
        "properties": [
            {"name": "p", "expression": {"op": "filter", "fun": "values", "states": INITIAL, "values": each}}
            for each in properties
        ],
    }
    (folder / "m.jani").write_text(json.dumps(model))
    return folder / "m.jani"


def reach(goal, **bounds):
    return {"op": "Pmax", "exp": op("U", True, goal, **bounds)}


def earn(what, *accumulate, **until):
    keys = {key.replace("_", "-"): value for key, value in until.items()}
    return {"op": "Emin", "exp": what, **keys} | ({"accumulate": accumulate} if accumulate else {})


ONE, INITIAL = op("=", "x", 1), {"op": "initial"}
JANI_ANSWERS = [
    (op("<", 0.1, reach(ONE)), True),
    (op("≥", 0.1, reach(ONE)), False),
    (op("=", 0, reach(op("=", "x", 3))), True),
    (op("∧", op("≠", reach(ONE), 1), "F"), True),
    (op("-", 1, reach("won")), 0.75),
    (reach(op("=", op("/", "x", 0.5), "K")), 0.25),
    (reach(op("=", {"op": "sgn", "exp": op("-", "x", 1)}, 1)), 0.75),
    (reach({"op": "deadlock"}, step_bounds={"upper": 1, "upper-exclusive": True}), 0),
    (reach(op("=", "x", 0), step_bounds={"lower": 0, "lower-exclusive": True, "upper": "K"}), 0),
    ({"op": "Pmin", "exp": {"op": "G", "exp": {"op": "¬", "exp": "won"}}}, 0.75),
    ({"op": "filter", "fun": "sum", "states": True, "values": reach(ONE)}, 1.25),
    (earn(3, "steps", reach=op(">", "x", 0)), 3),
    (earn("K", "steps", "exit", step_instant=2), 8),
    (earn("cost", "steps", step_instant=2), 1.25),
    (earn("cost", "exit", step_instant=2), 1 + 2.75),
    (earn("cost", "steps", "exit", step_instant=2), 1.25 + 1 + 2.75),
    (earn("cost", step_instant=1), 2.75),
    ({"op": "∀", "exp": {"op": "F", "exp": ONE}}, "operator ∀"),
    ({"op": "Smax", "exp": ONE}, "operator Smax"),
    (reach(ONE, reward_bounds=[]), "not by a time or a reward"),
    (earn(op("*", "cost", 2), "steps", reach=ONE), "transient variable or a constant"),
    (reach("nothing"), "nothing is no constant"),
    ({"op": "Pmax"}, "'exp' is missing"),
]


def test_each_property_of_a_jani_file_is_answered_or_refused(tmp_path):
    checked = check(jani(tmp_path, *(question for question, _ in JANI_ANSWERS)))
    for result, (_, right) in zip(checked.results, JANI_ANSWERS, strict=True):
        if isinstance(right, str):
            assert right in result.refused
        else:
            assert not result.refused, result.refused
            found = result.holds if isinstance(right, bool) else result.lower
            assert found[0] == pytest.approx(right), result.text


@pytest.mark.parametrize(
    ("move", "right"),
    [
        (op("+", op("%", op("-", "x", 4), 2), 7), 7),
        (op("pow", -3, op("+", "x", 2)), 9),
        (op("pow", op("-", 0, "K"), op("+", "x", 3)), -8),
        ({"op": "sgn", "exp": op("-", "x", 4)}, -1),
        ({"op": "trc", "exp": op("/", op("-", "x", 7), 2)}, -3),
    ],
)
def test_janis_operators_mean_what_its_specification_says(move, right, tmp_path):
    assert load_model(jani(tmp_path, move=move)).variables["x"].tolist() == [0, right, 2]


@pytest.mark.parametrize(("text", "message"), [("{", "line 1, column 2"), ("[]", "not valid JANI")])
def test_what_is_not_jani_is_named(text, message, tmp_path):
    (tmp_path / "m.jani").write_text(text)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.jani")
