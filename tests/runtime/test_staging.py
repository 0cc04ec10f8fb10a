import errno
import os
import shutil
from pathlib import Path

import pytest

from npe2storm.errors import InputError
from npe2storm.results.folder import RESULT_FORMAT, ResultFolder, write_result_file
from npe2storm.runtime import outputs
from npe2storm.runtime.spreadsheet import as_text
from npe2storm.runtime.staging import SCRATCH_PREFIX, staged


def write_result(folder, fail=False, force=False, **contents):
    with ResultFolder(folder, force).writing() as scratch:
        for name, text in contents.items():
            (scratch / f"{name}.csv").write_text(text)
        write_result_file({"format": RESULT_FORMAT, "name": "tank"}, scratch)
        if fail:
            raise OSError(errno.ENOSPC, "No space left on device")


def listing(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != "result.json"}


def test_a_rerun_removes_its_stale_files_and_no_others(tmp_path):
    write_result(tmp_path, bounds="old", policy="old", edited="old")
    (tmp_path / "notes.csv").write_text("mine")
    (tmp_path / "edited.csv").write_text("now")
    write_result(tmp_path, bounds="new")
    assert listing(tmp_path) == {"bounds.csv": "new", "notes.csv": "mine", "edited.csv": "now"}


@pytest.mark.parametrize("name", ["bounds.csv", "policy.csv", "result.json"])
def test_a_foreign_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"{name} .* not overwritten"):
        write_result(tmp_path, bounds="new", policy="new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize("edit", [("tank", "tanc"), ("{", '{\n  "seen": 1,'), ("\n", " ")])
def test_an_edited_record_yields_only_to_force(tmp_path, edit):
    write_result(tmp_path, bounds="old")
    record = tmp_path / "result.json"
    record.write_text(edited := record.read_text().replace(*edit, 1))
    with pytest.raises(InputError, match="result.json .* --force"):
        write_result(tmp_path, bounds="new")
    assert record.read_text() == edited
    write_result(tmp_path, force=True, bounds="new")
    write_result(tmp_path, bounds="newer")
    assert listing(tmp_path) == {"bounds.csv": "newer"}


@pytest.mark.parametrize("stored", ["version_1", "version_2/lattice", "version_2/start"])
def test_a_result_of_an_earlier_release_is_replaced_unless_edited(tmp_path, stored):
    for name in ("kept", "edited"):
        shutil.copytree(Path(__file__).parents[1] / "stored" / stored, tmp_path / name)
    write_result(tmp_path / "kept", bounds="new")
    assert listing(tmp_path / "kept")["bounds.csv"] == "new" and not [*tmp_path.glob("kept/policy.*")]
    record = tmp_path / "edited" / "result.json"
    record.write_text(record.read_text().replace("{", '{\n  "seen": 1,', 1))
    with pytest.raises(InputError, match="not overwritten"):
        write_result(tmp_path / "edited", bounds="new")


def test_each_file_is_read_once_for_its_checksum(tmp_path, monkeypatch):
    write_result(tmp_path, bounds="old", policy="old")
    read, checksum = [], outputs.checksum
    monkeypatch.setattr(outputs, "checksum", lambda file: read.append(file.name) or checksum(file))
    with ResultFolder(tmp_path).writing("bounds.csv", "policy.csv") as scratch:
        (scratch / "bounds.csv").write_text("new")
    assert read == ["bounds.csv", "policy.csv"]


def test_a_failed_run_leaves_the_earlier_result_and_no_new_folder(tmp_path):
    write_result(tmp_path, bounds="old", policy="old")
    for folder in (tmp_path, tmp_path / "new" / "deep"):
        with pytest.raises(InputError, match=f"No space.* nothing was written to .*{folder.name}"):
            write_result(folder, fail=True, bounds="new")
    assert listing(tmp_path) == {"bounds.csv": "old", "policy.csv": "old"}


@pytest.mark.skipif(os.name != "posix", reason="needs file locks")
def test_a_killed_runs_scratch_is_cleared_but_not_a_live_ones(tmp_path):
    (dead := tmp_path / f"{SCRATCH_PREFIX}dead").mkdir()
    (dead / "model.drn").touch()
    with staged(tmp_path) as live:
        (live / "first").write_text("1")
        with staged(tmp_path) as other:
            (other / "second").write_text("2")
    assert listing(tmp_path) == {"first": "1", "second": "2"}


def test_formulas_stay_text_in_a_spreadsheet():
    assert [as_text(cell) for cell in ("=1+1", "@sum", "-2+3", "-0.5", "a=1")] == [
        "'=1+1",
        "'@sum",
        "'-2+3",
        "-0.5",
        "a=1",
    ]
