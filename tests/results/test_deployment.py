"""Deployed policies choose as Python does. Most tables here are random, so that any slip shows."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from deployed import Deployed, compile_c
from small_problems import WALK_FILE, walk_problem, write_walk

from npe2storm import InputError, load_policy, run
from npe2storm.cli.app import main
from npe2storm.data.recall import Recall
from npe2storm.data.transitions import Actions
from npe2storm.results.deployment.c_regions import IN_C
from npe2storm.results.deployment.diagram import diagram_of
from npe2storm.results.learned import Learned, NetworkPolicy
from npe2storm.results.progress import Progress
from npe2storm.results.result import LandingPolicy
from npe2storm.results.table_policy import TablePolicy
from npe2storm.solvers.forward.network import Network
from npe2storm.solvers.forward.policy import LearnedPolicy, Senses, Stage
from npe2storm.space.axis import Axis, ClippedAxis, ValueAxis, WrappedAxis, axis_over
from npe2storm.space.expression import OPERATIONS
from npe2storm.space.grid import Grid

MILLION = 1_000_000
ACTIONS = Actions(tuple("abcde"), np.array([[-0.3, 0], [-0.1, 10], [0, 0], [0.1, 20], [0.3, 10]]), ("u", "v"))
GRID = Grid(
    (
        Axis("x", np.array([-1, -0.3, 0.1, 0.1, 0.7, 2]), np.array([-1, 0, -1, 1, 0, 1]) * 3e-7),
        WrappedAxis("angle", np.linspace(-np.pi, np.pi, 8)),
        ClippedAxis("level", np.array([0, 0.1, 0.2, 0.3, 0.7])),
        ValueAxis.of("mode", ["off", "on"]),
    )
)
FINER = Grid(tuple(axis_over(a.name, a.lo, a.hi, a.edge).divided(9) for a in GRID.axes[:3]) + GRID.axes[3:])
START = np.array([0.7, 0.25, 0.15, 1])
# No edge of the grid lies where the last digit of pow or sin would decide: libraries differ in that.
SHAPES = {
    "box": [{"x": [0.1, 0.7], "level": [0.2, 0.7]}, {"mode": "on", "angle": [0, 1]}],
    "disc": "x**2 + 0.1 * angle * angle <= 0.7 & !(sqrt(x + 0.3) / level > 3)",
    "odd": "where(x > 0, log(x), abs(x - 0.05)**1.5) + min(sin(angle), cos(x)) - "
    "(level + 1)**-2 * (mode == 1) > max(clip(tanh(x), 0, 0.5), -exp(level)) - "
    "atan(2 * tan(level)) | level / 3 == 0.1",
}


def table_policy(rows=4, horizon=4, progress=False, shield=False, landing=False, grid=GRID, **more):
    rng, count = np.random.default_rng(0), len(more.setdefault("actions", ACTIONS))
    table = rng.integers(-1, count, (rows, grid.n_cells))
    if progress:
        after = rng.integers(rows, size=(rows, grid.n_cells + 1))
        more["progress"] = Progress(tuple(f"p{row}" for row in range(rows)), after)
    if shield:
        more["shield"] = (rng.random((*table.shape, count)) < 0.4) | (table[..., None] == np.arange(count))
    if landing:
        table[0, grid.cell_of(START)] = 0
        more["landing"] = LandingPolicy(FINER, rng.integers(-1, count, (rows, FINER.n_cells)), (START, 3))
    return TablePolicy(grid=grid, horizon=None if progress else horizon, table=table, **more)


def network_policy(progress=False, spread=1.0, shapes=SHAPES):
    """With a small `spread` between the outputs' weights, they are all but tied."""
    rng, domain = np.random.default_rng(0), Grid(tuple(replace(a, shifts=None) for a in GRID.axes))
    senses, stages = Senses(np.array([0, 2 * np.pi, 0, 0]), np.arange(3 * progress)), []
    width = senses(np.zeros((1, 4)), np.zeros(1, int)).shape[1]
    for _ in range(2):
        network = Network.fresh(rng.normal(0, 0.1, width), rng.uniform(0.3, 1, width), len(ACTIONS), rng)
        network.layers[-1][:] += rng.normal(0, 0.1 * spread, network.layers[-1].shape)
        stages.append(Stage(senses, network))
    labels = (*shapes, "outside", "unknown", "start", "terminated") * progress
    told = Progress(tuple("pqrs"), rng.integers(4, size=(4, 2 ** len(labels)))) if progress else None
    learned = Learned(LearnedPolicy(tuple(stages), 1), domain, (START - 0.3, START), told, labels, shapes)
    return NetworkPolicy.of(learned, ACTIONS, 4, (), "")


def hard_states(policy, *shape):
    """Inside, beyond, on each line and border and next to it, and whole turns away from one."""
    rng, columns, landing = np.random.default_rng(1), [], getattr(policy, "landing", None)
    for index, axis in enumerate(policy.grid.axes):
        edges = np.r_[axis.lines, axis.borders, landing.grid.axes[index].borders if landing else []]
        edges = np.r_[edges, edges + axis.length, edges - 3 * axis.length] if axis.wraps else edges
        edges = np.r_[edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), 0, -0.0]
        column = rng.uniform(axis.lo - 0.03 * axis.length, axis.hi + 0.03 * axis.length, shape)
        column = np.where(rng.random(shape) < 0.8, axis.snapped(column), column)
        column = np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), column)
        far = rng.normal(size=shape) * 10.0 ** rng.integers(40, size=shape)
        columns.append(np.where(rng.random(shape) < 0.02, far, column))
    states = np.stack(columns, -1)
    if landing and landing.start:
        states[rng.random(shape) < 0.02] = landing.start[0]
    return states


def assert_same_choices(policy, folder, count=MILLION):
    steps = min(policy.horizon or 6, 10)
    states = hard_states(policy, -(-count // steps), steps)
    action, inputs, allowed = Deployed(policy, folder)(states)
    progress, shield = np.zeros(len(states), int), getattr(policy, "shield", None)
    for step, x in enumerate(states.swapaxes(0, 1)):
        own = policy.indices(x, step, progress)
        assert np.array_equal(action[:, step], own)
        expected = own[:, None] == np.arange(len(policy.actions))
        if shield is not None:
            row = progress if policy.progress else min(step, len(shield) - 1)
            expected = shield[row, policy.grid.cell_of(x)] & (own >= 0)[:, None]
        assert np.array_equal(allowed[:, step], expected)
        progress = policy.advanced(x, progress) if policy.progress else progress
    assert np.array_equal(inputs[action >= 0], policy.actions.inputs[action[action >= 0]])
    assert np.isnan(inputs[action < 0]).all() and len(np.unique(action)) > 2


KINDS = {
    "steps": table_policy,
    "endless": lambda: table_policy(3, None, actions=Actions.named("abc")),
    "landing": lambda: table_policy(landing=True),
    "endless landing": lambda: table_policy(1, None, landing=True),
    "sequence": lambda: table_policy(progress=True),
    "landing sequence": lambda: table_policy(progress=True, landing=True),
    "shield": lambda: table_policy(shield=True),
    "shielded sequence": lambda: table_policy(progress=True, shield=True),
    "network": network_policy,
    "tied network": lambda: network_policy(spread=1e-6),
    "network sequence": lambda: network_policy(progress=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_c_chooses_as_python_on_a_million_states(kind, tmp_path):
    assert_same_choices(KINDS[kind](), tmp_path)


SEQUENCE = {"both": 'Pmax=? [ !"outside" U<=3 ("goal" & (F<=4 "low")) ]'}
SOLVED = {
    "start": {"initial": {"x": 0.5}},
    "sequence": {"regions": {"goal": [{"x": [0.8, 1]}], "low": "x**2 < 0.2"}, "properties": SEQUENCE},
    "shield": {"policy": {"slack": 0.1}},
    "learned": {
        "state": {"x": {"range": [0, 1]}},
        "regions": {"goal": [{"x": [0.8, 1]}], "low": "x**2 < 0.2"},
        "initial": {"x": 0.6},
        "properties": SEQUENCE,
        "estimator": {"route": "start"},
    },
}


@pytest.mark.parametrize("kind", SOLVED)
def test_c_chooses_as_a_solved_policy(kind, tmp_path):
    policy = load_policy(run(walk_problem(**SOLVED[kind])))
    assert isinstance(policy, NetworkPolicy) == (kind == "learned")
    assert_same_choices(policy, tmp_path, 100_000)


# How each variable of GRID comes from the readings.
PASTS = {
    "lags": (Recall("T"), Recall("", clock="day"), Recall("T", lag=1, memory=2), Recall("M", lag=2)),
    "means": (Recall("T", memory=2), Recall("T", lag=3), Recall("S", memory=3.3), Recall("M")),
    "inputs": (Recall("U", 1, 2.7, input=0), Recall("A", lag=1), Recall("U", lag=3, input=0), Recall("M")),
}


def hard_readings(policy, *shape):
    """By column, and the inputs that were applied. Many stay as they were, so that means rest on edges."""
    rng, states, columns = np.random.default_rng(2), hard_states(policy, *shape), {}
    for step in range(1, shape[1]):
        states[:, step] = np.where(
            rng.random(states[:, step].shape) < 0.4, states[:, step - 1], states[:, step]
        )
    odd = rng.choice([np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 5e-324, -5e-324, 1.5e-323], states.shape)
    states = np.where(rng.random(states.shape) < 0.01, odd, states)
    for axis, recall, values in zip(policy.grid.axes, policy.recalls, np.moveaxis(states, -1, 0)):
        columns.setdefault(recall.column or axis.name, values)
    is_told = rng.random(shape) < np.where(np.arange(shape[1]), 0.4, 0.95)
    return columns, np.where(is_told, columns.pop("U", 0.0), np.nan)


def recalled_choices(policy, columns, told):
    """What `policy.begin()` does, for all runs at once: from each run's list of the readings that counted."""
    runs, steps = told.shape
    count, progress, applied = np.zeros(runs, int), np.zeros(runs, int), np.full(runs, np.nan)
    past, last = np.zeros((runs, steps, len(policy.recalls))), np.zeros((runs, len(policy.recalls)))
    chosen, every = np.full(told.shape, -1), np.arange(runs)
    for call in range(steps):
        applied, x = np.where(np.isnan(told[:, call]), applied, told[:, call]), last.copy()
        for i, (axis, recall) in enumerate(zip(policy.grid.axes, policy.recalls)):
            is_input = recall.input is not None
            past[every, count, i] = applied if is_input else columns[recall.column or axis.name][:, call]
            x[:, i] = past[every, (count - recall.lag + is_input).clip(0), i]
            with np.errstate(all="ignore"):
                mean = last[:, i] + (x[:, i] - last[:, i]) / (recall.memory or 1)
            x[:, i] = np.where((count > 0) & bool(recall.memory), mean, x[:, i])
        counts = np.isfinite(np.c_[x, past[every, count]]).all(1) & (count < (policy.horizon or steps))
        for step in np.unique(count[counts]):
            own = counts & (count == step)
            with np.errstate(all="ignore"):
                chosen[own, call] = policy.indices(x[own], step, progress[own])
                progress[own] = policy.advanced(x[own], progress[own]) if policy.progress else 0
        own_input = np.append(policy.actions.inputs[:, :1], np.nan)[
            chosen[:, call].clip(max=policy.actions.inputs.size - 1)
        ]
        last[counts], applied[counts], count = x[counts], own_input[counts], count + counts
    return chosen


def assert_same_recall(policy, folder, count=MILLION, one_by_one=40):
    """C against the batch, and its first runs against the controller itself."""
    columns, told = hard_readings(policy, count // 5, 5)
    applied = np.repeat(told[..., None], max(len(policy.actions.input_names), 1), -1)
    action = Deployed(policy, folder)(np.stack(list(columns.values()), -1), None, applied)[0]
    assert np.array_equal(action, recalled_choices(policy, columns, told)) and (action >= 0).mean() > 0.25
    for row in range(one_by_one):
        controller, given = policy.begin(), {}
        for step in range(5):
            given |= {} if np.isnan(told[row, step]) else {"U": told[row, step]}
            try:
                own, given = controller({key: each[row, step] for key, each in columns.items()} | given), {}
            except InputError:
                own = None
            taken = policy.actions.inputs if policy.actions.input_names else policy.actions.names
            assert action[row, step] < 0 if own is None else np.all(own == taken[action[row, step]])
            assert own is None or action[row, step] >= 0


@pytest.mark.parametrize(("kind", "past"), list(zip(KINDS, cycle(["inputs", "lags", "means"]))))
def test_c_recalls_lags_means_and_clocks_as_python(kind, past, tmp_path):
    count = MILLION // 10 if "network" in kind else MILLION  # those take five times as long
    assert_same_recall(replace(KINDS[kind](), recalls=PASTS[past]), tmp_path, count)


@pytest.mark.parametrize("filtered", [False, True])
def test_c_recalls_the_past_as_the_controller_does(filtered, tmp_path):
    recalls = {
        "t": Recall("T"),
        "before": Recall("T", lag=3),
        "mean": Recall("T", lag=1, memory=2.7),
        "sun": Recall("S", memory=3),
        "hour": Recall("", clock="day"),
        "last": Recall("U", lag=1, input=0),
        "older": Recall("U", lag=3, memory=2, input=0),
    }
    axes = [axis_over(name, 0, 1).divided(3) for name in recalls]
    axes[4] = axis_over("hour", 0, 24, "wrap").divided(4)
    actions = Actions(tuple("abc"), np.array([[0.1], [0.5], [0.9]]), ("u",))
    policy = table_policy(
        12, 12, shield=True, grid=Grid(tuple(axes)), actions=actions, recalls=tuple(recalls.values())
    )
    rng, shape = np.random.default_rng(0), (60, 16)
    states = rng.uniform(-0.01, 1.01, (*shape, 3)) * [1, 1, 50]
    states[rng.random(states.shape) < 0.03] = np.nan
    states[rng.random(states.shape) < 0.01] = -np.inf
    applied = np.where(rng.random(shape) < 0.4, rng.random(shape), np.nan)
    wanted = rng.choice([-1e300, 0, 0.1, 0.3, 0.5, 0.7, 0.75, 2, np.nan, np.inf], shape)
    action, inputs, _ = Deployed(policy, tmp_path)(states, wanted if filtered else None, applied)
    for row in range(shape[0]):
        controller, told = policy.begin(), {}
        for step in range(shape[1]):
            told |= {} if np.isnan(applied[row, step]) else {"u": applied[row, step]}
            try:
                own, told = controller(dict(zip(("T", "S", "hour"), states[row, step])) | told), {}
                own = controller.filter(wanted[row, step]) if filtered else own
            except InputError:
                own = None
            assert action[row, step] < 0 if own is None else inputs[row, step] == own
    assert 0.3 < (action >= 0).mean() < 0.8


@pytest.mark.parametrize("actions", [ACTIONS, Actions.named("abcde")])
def test_c_filters_as_python(actions, tmp_path):
    policy, rng = table_policy(shield=True, actions=actions), np.random.default_rng(0)
    states, wanted = hard_states(policy, 400, 4), rng.integers(5, size=(400, 4))
    if actions.input_names:
        wanted = rng.integers(-8, 9, (400, 4, 2)) * [0.05, 5]  # which has ties
    action, inputs, _ = Deployed(policy, tmp_path)(states, wanted)
    for at in np.ndindex(400, 4):
        own = policy.filter(states[at], at[1], wanted[at] if actions.input_names else "abcde"[wanted[at]])
        assert (own is None) == (action[at] < 0)
        assert own is None or np.all(own == (inputs[at] if actions.input_names else "abcde"[action[at]]))


def test_a_smooth_table_is_small():
    x, y, z = np.meshgrid(*[np.linspace(-1, 1, 40)] * 3)
    table = np.array([np.digitize(x + y + 0.3 * z, [-1 / step, 0.5]) for step in range(1, 21)])
    assert sum(2 * len(level.to) for level in diagram_of(table)) < table.size / 20


def test_every_operation_has_its_c():
    assert OPERATIONS.keys() <= IN_C.keys()


def test_a_region_without_one_value_is_refused(tmp_path):
    with pytest.raises(InputError, match="may be undefined"):
        network_policy(True, shapes={"odd": "(sqrt(x) > 1) + 2 > 1"}).save(tmp_path / "a.c")
    assert not list(tmp_path.iterdir())


def test_names_stay_text(tmp_path):
    names = ("*/ int x; /*", 'a"b\\', "??/\n#error", "Wärme \u202e 温度 %s {{ p }}", "/*/")
    grid = Grid((axis_over(names[0], 0, 1), ValueAxis.of(names[2], names)))
    policy = table_policy(5, progress=True, grid=grid, actions=Actions(names, np.eye(5), names))
    policy = replace(policy, progress=replace(policy.progress, names=names))
    stored = (ctypes.c_char_p * 5).in_dll(Deployed(policy, tmp_path).library, "brake_action_names")
    assert tuple(name.decode() for name in stored) == names
    compile_c("-fsyntax-only", policy.save(tmp_path / "2nd brake-ü.c")[0])
    assert "policy_2nd_brake___step" in (tmp_path / "2nd brake-ü.h").read_text()
    with pytest.raises(InputError, match="cannot include"):
        policy.save(tmp_path / 'a"b.c')


def test_the_command_spares_the_users_files(tmp_path, capsys):
    def status(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code

    out, header = tmp_path / "out", tmp_path / "brake.h"
    assert status("run", write_walk(tmp_path, WALK_FILE), "-o", out) == 0
    header.write_text("mine")
    assert status("deploy", out, "-o", tmp_path / "brake.c") == 2
    assert header.read_text() == "mine" and not (tmp_path / "brake.c").exists()
    assert status("deploy", out, "-o", tmp_path / "brake.c", "--force") == 0
    assert status("deploy", out, "-o", tmp_path / "brake.c") == 0
    compile_c("-fsyntax-only", tmp_path / "brake.c")
    for wrong in (["-o", out / "policy.csv"], ["-o", tmp_path / "a.txt"], ["-o", tmp_path / "a.c", "--rule"]):
        capsys.readouterr()
        assert status("deploy", out, *wrong) == 2 and capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "network" not in kind])
def test_the_nearest_row_for_dtcontrol_is_the_policy(kind, tmp_path):
    """A tree splits midway between the rows' values."""
    policy = KINDS[kind]()
    table, config = policy.save(tmp_path / "tree.csv")
    names, actions = json.loads(config.read_text())["x_column_names"], policy.actions
    outputs = actions.inputs if actions.input_names else np.arange(len(actions))[:, None]
    assert table.read_text().split("\n", 2)[:2] == [
        "#PERMISSIVE" if "shield" in kind else "#NON-PERMISSIVE",
        f"#BEGIN {len(names)} {outputs.shape[1] + bool(policy.progress)}",
    ]
    rows, rng = np.loadtxt(table, delimiter=","), np.random.default_rng(0)
    values = [np.unique(column) for column in rows.T[: len(names)]]

    def place(columns):
        index = [np.searchsorted((v[1:] + v[:-1]) / 2, column) for v, column in zip(values, columns)]
        return np.ravel_multi_index(index, list(map(len, values)))

    places = place(rows.T)
    for number, state in enumerate(GRID.drawn(GRID.lo, GRID.hi, 200, rng)):
        state, step = (START, 0) if number == 0 and policy.landing else (state, number % 4)
        before = int(rng.integers(4)) * bool(step and policy.progress)
        told = policy.progress and policy.progress.names[before]
        found = rows[places == place([*state, *[step] * ("step" in names), before]), len(names) :]
        then = list(policy.advanced(state, told)) if told else []
        allowed = policy.allowed(state, step, told)
        assert found.tolist() == [[*outputs[actions.names.index(name)], *then] for name in allowed]


def test_a_network_is_no_table(tmp_path):
    with pytest.raises(InputError, match="write it as C"):
        network_policy().save(tmp_path / "tree.csv")


@pytest.mark.skipif(not shutil.which("dtcontrol"), reason="dtControl is not on the PATH")
@pytest.mark.parametrize("kind", ["start", "sequence", "shield"])
def test_dtcontrol_learns_the_policy(kind, tmp_path):
    policy, rng = load_policy(run(walk_problem(**SOLVED[kind]))), np.random.default_rng(0)
    policy.save(tmp_path / "walk.csv")
    subprocess.run(["dtcontrol", "--input", "walk.csv", "--use-preset", "cart"], cwd=tmp_path, check=True)
    tree = json.loads(next(tmp_path.glob("decision_trees/**/*.json")).read_text())
    for x in [0.5, *rng.random(500)]:
        step = int(rng.integers(3)) * (x != 0.5)
        before = int(rng.integers(len(policy.progress.names))) if step and policy.progress else 0
        node, given = tree, {"x": x, "step": step, "progress": before}
        while node["split"]:
            node = node["children"][int(given[node["split"]["lhs"]["var"]] > node["split"]["rhs"])]
        allowed = policy.allowed(x, step, policy.progress and policy.progress.names[before])
        found = sorted(float(label.strip("(").split(",")[0]) for label in node["actual_label"])
        assert not allowed or found == [{"left": -0.1, "right": 0.1}[name] for name in allowed]


def test_a_near_tie_between_large_sums_falls_as_in_c(tmp_path):
    """Far from where it was trained, an affine policy's terms are large, and cancel along its border."""
    rng, domain = np.random.default_rng(0), Grid(tuple(axis_over(name, -1e5, 1e5) for name in "xyzw"))
    layer = np.c_[np.zeros(5), rng.normal(size=5)].astype(np.float32)
    stage = Stage(Senses(np.zeros(4), np.zeros(0, int)), Network(np.zeros(4), np.ones(4), (layer,)))
    learned = Learned(LearnedPolicy((stage,)), domain, (START, START), None, (), {})
    policy = NetworkPolicy.of(learned, Actions.named("ab"), 1, (), "")
    x, (*weights, bias) = rng.normal(0, 1e4, (20_000, 4)), layer[:, 1].astype(float)
    x -= np.outer(x @ weights + bias, weights) / np.dot(weights, weights)
    assert np.array_equal(Deployed(policy, tmp_path)(x[:, None])[0][:, 0], policy.indices(x, 0))
