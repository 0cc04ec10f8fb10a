"""What must work wherever the package is installed."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from interval_models import build
from numba.core import caching
from packaging.requirements import Requirement
from small_problems import command

from npe2storm import convert
from npe2storm.api import check
from npe2storm.runtime.compiled import compiled

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("platform", "machine", "release", "has_wheels"),
    [
        ("linux", "x86_64", "6.8.0-45-generic", True),
        ("linux", "aarch64", "5.15.153.1-microsoft-standard-WSL2", True),
        ("linux", "ppc64le", "5.14.0-427.13.1.el9_4.ppc64le", False),
        ("win32", "AMD64", "2022Server", False),
        ("darwin", "x86_64", "19.6.0", False),
        ("darwin", "arm64", "23.6.0", False),
        ("darwin", "arm64", "24.1.0", True),
        ("darwin", "arm64", "25.0.0", True),
    ],
)
def test_stormpy_is_required_where_it_has_wheels(platform, machine, release, has_wheels):
    version = f"Darwin Kernel Version {release}: Thu Oct 10" if platform == "darwin" else "#45-Ubuntu SMP"
    system = {"sys_platform": platform, "platform_machine": machine, "platform_version": version}
    markers = [entry.marker for entry in map(Requirement, PROJECT["dependencies"]) if entry.name == "stormpy"]
    assert any(marker.evaluate(system | {"platform_release": release}) for marker in markers) == has_wheels
    # Some versions of pip read it as a version number, and crash where it is none.
    assert not any("platform_release" in entry for entry in PROJECT["dependencies"])


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("error", [RuntimeError, ImportError, EOFError, BaseException, SystemExit(1)])
def test_an_unexpected_error_is_no_verdict(error, capsys, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(check, "check", fail)
    status, _, err = command(capsys, "check", "model.drn", "true")
    assert status == 70 and "no verdict" in err


@pytest.mark.skipif(sys.platform == "win32", reason="pipes close differently")
def test_a_closed_pipe_is_no_verdict(tmp_path):
    (file,) = convert(build([[{0: 1}]] * 20_000), tmp_path / "model.umb")
    arguments = [sys.executable, "-m", "npe2storm", "check", file, "true", "--json", "--engine", "native"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait() == 141
