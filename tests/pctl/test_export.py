from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
from interval_models import bound, pair_solver, random_model

from npe2storm import check, convert
from npe2storm.engines.native.engine import NativeEngine
from npe2storm.pctl.evaluate import AbstractionEvaluator
from npe2storm.pctl.export import nested_labels, property_files
from npe2storm.pctl.parser import parse

PROPERTIES = {
    "reach": 'Pmax=? [ "safe" U<=4 "goal" ]',
    "always": 'Pmin=? [ G<=3 "safe" & !"never" ]',
    "next": 'P>=0.5 [ X "odd" => "goal" ]',
    "weak": 'Pmax=? [ "odd" W<=3 "goal" ]',
    "nested": 'Pmin=? [ F<=2 !Pmax>=0.5 [ X "odd" ] ]',
    "later": 'Pmax=? [ F[3,3] "goal" ]',  # as X is on a staged model
    "boolean": '"odd" <=> P>0.2 [ X "safe" ]',
}


def exported(file):
    """The model with the labels that its property files need, those files, and the bounds to reproduce."""
    model = random_model(np.random.default_rng(5), 12, actions=3)
    states = np.arange(12)
    labels = model.labels | {"unknown": states == 10, "never": states < 0, "near": states > 7}
    formulas = {name: parse(text) for name, text in PROPERTIES.items()}
    setting = labels, {"goal": "near"}, pair_solver(NativeEngine(model))
    files = property_files(formulas, AbstractionEvaluator(*setting), True, model_files=[file])
    expected = {
        f"{name}_{side}": pytest.approx(getattr(bound(formula, *setting), side))
        for name, formula in formulas.items()
        for side in ("lower", "upper")
    }
    return (
        replace(model, labels=labels | nested_labels(formulas, AbstractionEvaluator(*setting))),
        files,
        expected,
    )


def test_plain_pctl_in_the_prism_file_gives_the_bounds(tmp_path):
    model, files, expected = exported("model.prism")
    (tmp_path / "prism.props").write_text(files.prism)
    results = check(model, props=tmp_path / "prism.props", engine="native").results
    assert {result.name: result.lower for result in results} == expected


@pytest.mark.parametrize("file", ["model.drn", "model.prism", "model.umb"])
def test_the_script_in_the_storm_file_gives_the_bounds(file, tmp_path, monkeypatch):
    pytest.importorskip("stormpy")
    monkeypatch.chdir(tmp_path)
    model, files, expected = exported(file)
    convert(model, file)
    (tmp_path / "storm.props").write_text(files.storm)
    script, names = [line[2:] for line in files.storm.splitlines() if line.startswith("//   ")], {}
    exec(dedent("\n".join(script)), names)
    assert names["bounds"] == expected
