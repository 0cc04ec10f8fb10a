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
