import gc
import subprocess
import sys
import weakref

from small_problems import walk_problem

from npe2storm import fit
from npe2storm.runtime import derived

GARBAGE = """
import weakref
from npe2storm.runtime import process
process.set_up()
import json
class Node:
    pass
def cycle():
    node = Node()
    node.itself = node
    return weakref.ref(node)
made = [cycle() for _ in range(200_000)]
print(sum(each() is not None for each in made))
"""


def test_a_simulators_garbage_is_still_collected():
    assert int(subprocess.check_output([sys.executable, "-c", GARBAGE])) < 50_000


def test_a_simulator_may_use_what_is_left_unloaded():
    script = """
import sys
from npe2storm.runtime import process
process.set_up()
import numpy as np, scipy.spatial, scipy.special
assert not {"numpy.f2py.rules", "scipy.spatial.transform._rotation"} & set(sys.modules)
from scipy.spatial.transform import Rotation
np.testing.assert_allclose(Rotation.from_euler("z", 90, degrees=True).apply([1, 0, 0]), [0, 1, 0], atol=1e-9)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_counting_runs_loads_neither_a_law_nor_a_model(tmp_path):
    script = "import sys, npe2storm; npe2storm.run('scaling_14d', sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert "npe2storm.solvers.forward.counting" in loaded
    assert not {"npe2storm.laws.learned.fit", "npe2storm.abstraction.layers", "numba"} & set(loaded)


def test_a_law_is_freed_without_the_collector():
    gc.disable()
    try:
        law = weakref.ref(fit(walk_problem()))
        assert law() is None
    finally:
        gc.enable()


def test_a_text_is_derived_once_or_else_each_time(tmp_path, monkeypatch):
    texts = iter(["first é", "second", "third", "fourth"]).__next__
    monkeypatch.setattr(derived, "FOLDER", tmp_path / "kept")
    assert [derived.derived(name, texts) for name in "aab"] == ["first é", "first é", "second"]
    monkeypatch.setattr(derived, "FOLDER", tmp_path / "kept/a/no folder")
    assert [derived.derived("a", texts) for _ in range(2)] == ["third", "fourth"]
