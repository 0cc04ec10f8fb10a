"""Runs the manual. Each page gets an empty folder, and its code blocks are taken in order:

- `sh` is run and must succeed;
- `python` is run, in one namespace for the page;
- `console` must be a part of what the last `sh` printed, with `...` for what is left out;
- a block with title="NAME" is written to that file;
- any other, such as `bash`, `py` or `text`, is only shown.
"""

import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from small_problems import command

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r'^ *```(\w*)(?: title="(.+?)")?\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"\d+\.\d+")
PLAIN_COMMAND = re.compile(r"npe2storm( +([\w./=-]+|'[^']*'))+( +#.*)?")


def run_shell(script, capsys):
    lines = script.strip().splitlines()
    if all(map(PLAIN_COMMAND.fullmatch, lines)):  # in this process, which spares the imports
        printed = ""
        for line in lines:
            status, out, err = command(capsys, *shlex.split(line, comments=True)[1:])
            assert status == 0, f"{line}\n{out}{err}"
            printed += out
        return printed
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}{done.stdout}{done.stderr}"
    return done.stdout


def assert_shown(shown, printed):
    """Whatever the line breaks. Decimals may differ a little, as they do between processors."""
    for part in shown.split("\n...\n"):
        pattern = r"([\d.]+)".join(re.escape(words) for words in DECIMAL.split(" ".join(part.split())))
        found = re.search(pattern, " ".join(printed.split()))
        assert found, f"{part}\nis not in\n{printed}"
        numbers = [float(number.rstrip(".")) for number in found.groups()]
        assert numbers == pytest.approx(list(map(float, DECIMAL.findall(part))), rel=0.005, abs=0.002)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, title, code = block[1], block[2], dedent(block[3])
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(code, encoding="utf-8")
        elif language == "sh":
            printed = run_shell(code, capsys)
        elif language == "console":
            assert_shown(code, printed)
        elif language == "python":
            above = "\n" * text.count("\n", 0, block.start(3))  # so that a traceback has the page's lines
            exec(compile(above + code, page, "exec"), names)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    outside_code = re.sub(r"`[^`]*`", "", prose(page))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", outside_code):
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name} links to {file}"
        assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"


@pytest.mark.parametrize("page", ["paper", "method", "development"])
def test_the_code_that_a_page_names_exists(page):
    packages = "|".join(path.stem for path in (ROOT / "npe2storm").iterdir() if path.stem[0] != "_")
    names = re.findall(rf"`((?:{packages})(?:\.\w+)+)`", prose(ROOT / "docs" / f"{page}.md"))
    assert len([pkgutil.resolve_name(f"npe2storm.{name}") for name in names if not name.endswith(".py")]) >= 5
