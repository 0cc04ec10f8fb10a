"""Encodings, archives, workbooks, and times that are durations or are spread over columns."""

import bz2
import gzip
import lzma
import zipfile
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from small_problems import WALK_FILE, write_walk

from npe2storm.api.init import init
from npe2storm.errors import InputError
from npe2storm.problem import load_problem, load_transitions, make_problem

ROWS = np.delete(np.arange(60), 20)
X = np.sin(ROWS) / 3e7
FRAME = pl.DataFrame({"time": ROWS, "x": X})
TEXT = FRAME.write_csv()


def read(column="x", **data):
    state = {"x": {"column": column, "range": [-1, 1], "cells": 2}}
    return load_transitions(make_problem({"state": state, "data": data}))


def is_clean(data):
    return np.array_equal(data.y[:, 0], np.delete(X, [0, 20]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("name", ["Temp (°C)", "Größe", "µg/m³", "Coût €", "é"])
def test_encodings(tmp_path, encoding, name):
    (tmp_path / "a.csv").write_text(TEXT.replace("x", name), encoding, newline="\r\n")
    assert is_clean(read(name, file=tmp_path / "a.csv"))
    path = write_walk(tmp_path)
    path.write_text(WALK_FILE.replace("left", f'"{name}"'), encoding, newline="\r\n")
    assert load_problem(path).actions.names[0] == name


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "Уровень"), ("gbk", "温度"), ("shift-jis", "温度")]
)
def test_other_code_pages_are_named(tmp_path, encoding, name):
    (path := tmp_path / "a.csv").write_text(TEXT.replace("x", name), encoding)
    with pytest.raises(InputError, match="set encoding"):
        read(name, file=path)
    assert is_clean(read(name, file=path, encoding=encoding))


def test_utf8_stays_utf8_however_odd_its_letters(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT.replace("x", "é→ü度θ✅"), "utf-8")
    assert is_clean(read("é→ü度θ✅", file=tmp_path / "a.csv"))


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", TEXT)


WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "zip": zipped,
    "feather": FRAME.write_ipc,
    "json": FRAME.write_json,
    "jsonl": FRAME.write_ndjson,
    "npy": lambda path: np.save(path, FRAME.to_numpy(structured=True)),
    "xlsx": lambda path: workbook(path, Notes=[["By hand"]], Log=SHEET),
}
SHEET = [["Tank 3"], [], ["time", "x"], ["s", "m"], *FRAME.rows()]


def workbook(path, **sheets):
    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value!r}</v></c>'

    with zipfile.ZipFile(path, "w") as book:
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>')
        link = '<Relationship Id="{0}" Type="{1}/worksheet" Target="worksheets/{0}.xml"/>'
        links = "".join(link.format(name, kinds) for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        link = f'<Relationship Id="a" Type="{kinds}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        for name, rows in sheets.items():
            cells = ["".join(cell(f"{c}{n}", v) for c, v in zip("AB", row)) for n, row in enumerate(rows, 1)]
            xml = "".join(f'<row r="{n}">{row}</row>' for n, row in enumerate(cells, 1))
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{xml}</sheetData></worksheet>")


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_read_drafted_from_and_refused_if_cut_short(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    drafted = load_problem(init(path, tmp_path / "a.toml"))
    without_past = drafted.changed(state=dict.fromkeys(drafted.names[1:]))
    assert is_clean(read(file=path)) and is_clean(load_transitions(without_past))
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(InputError, match="cannot be read"):
        read(file=path)


def test_two_sheets_with_the_columns_need_a_choice(tmp_path):
    workbook(path := tmp_path / "a.xlsx", Raw=[*SHEET, [60, "bad"]], Clean=SHEET)
    with pytest.raises(InputError, match='sheet = "Raw"'):
        read(file=path)
    with pytest.raises(InputError, match="sheet 'Raw', line 64, column 'x': 'bad'"):
        read(file=path, sheet="Raw")
    assert is_clean(read(file=path, sheet="Clean"))


def test_columns_without_a_header_are_known_by_their_places(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", FRAME.to_numpy())
    with pytest.raises(InputError, match="choose from 'column 1', 'column 2'"):
        read(file=path)
    assert is_clean(read("column 2", file=path, time="column 1"))


def test_without_times_a_repeated_header_starts_a_new_run_and_a_comment_does_not(tmp_path):
    lines = FRAME.select("x").write_csv().splitlines()
    (tmp_path / "a.csv").write_text("\n".join([*lines[:21], "x", *lines[21:30], "# fine", *lines[30:]]))
    assert is_clean(read(file=tmp_path / "a.csv"))


@pytest.mark.parametrize("style", ["necessary", "never"])
def test_an_inch_mark_stays(tmp_path, style):
    frame = FRAME.with_columns(action=pl.Series(np.where(ROWS % 2, 'valve 2"', "valve 2")))
    frame.write_csv(tmp_path / "a.csv", quote_style=style)
    for data in (read(file=tmp_path / "a.csv"), read(table=frame)):
        assert data.actions.names == ("valve 2", 'valve 2"') and is_clean(data)


SPANS = [timedelta(hours=int(row)) for row in ROWS]


@pytest.mark.parametrize("column", [ROWS.astype("m8[h]"), SPANS, pl.Series(SPANS)])
def test_durations_are_a_time(column):
    data = read(table={"x": X, "since": column})
    assert is_clean(data) and (data.step_time, data.time_unit) == (1, "h")


@pytest.mark.parametrize(
    "forms",
    [
        {"hour": "%H", "day": "%d", "month": "%m", "year": "%Y"},
        {"YY": "%y", "Month": "%b", "Day": "%d", "Time": "%H:%M"},
        {"Year": "%Y", "DOY": "%j", "Hour": "%H%M"},
        {"Date": "%d/%m/%Y", "Time": "%H.%M.%S"},
        {"Uhrzeit": "%I:%M %p", "Datum": "%m/%d/%y"},
        {"date": "%Y%m%d", "hour": "%H"},
    ],
)
def test_a_time_spread_over_columns(forms):
    moments = [datetime(2024, 2, 28, 5) + span for span in SPANS]
    table = {"x": X} | {name: [t.strftime(form) for t in moments] for name, form in forms.items()}
    problem = make_problem({"state": {"x": {"range": [-1, 1]}}, "data": {"table": table}})
    data, recording = load_transitions(problem), problem.log.recording()
    assert is_clean(data) and (data.step_time, data.time_unit) == (1, "h")
    assert recording.tables[0].seconds.tolist() == [
        (t - datetime(1970, 1, 1)).total_seconds() for t in moments
    ]
    renamed = {"x": X} | {f"c{i}": table[name] for i, name in enumerate(recording.time)}
    assert "YY" in forms or "DOY" in forms or is_clean(read(table=renamed, time=list(renamed)[1:]))
