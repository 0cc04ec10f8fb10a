import io
import sys
import time

from npe2storm.cli.terminal import showing_progress
from npe2storm.runtime import progress
from npe2storm.runtime.progress import Work, stage, track


def test_inner_loops_move_the_share_steadily_and_tell_what_is_left():
    now, seen = [0.0], []
    work = Work(lambda: now[0])
    token = progress.display.set(work.follow)
    with stage("Validating"):
        assert str(work.status()) == "Validating (1 s so far)"
        for _ in track(range(2), "Holding out blocks"):
            for _ in track(range(5), "Solving"):
                seen.append(work.status())
                now[0] += 30
    progress.display.reset(token)
    assert [(round(each.share, 9), round(each.left)) for each in seen[1:]] == [
        (step / 10, 300 - 30 * step) for step in range(1, 10)
    ]
    assert str(seen[2]) == "Validating, holding out blocks: 20%, about 4 min left (60 s so far)"
    assert work.status() is None


def test_the_share_never_falls_though_an_item_has_several_loops():
    work, shares = Work(lambda: 0.0), []
    for _ in work.follow(range(2), "Outer", None):
        for _ in range(2):
            shares += [work.status().share for _ in work.follow(range(4), "Inner", None)]
    assert shares == sorted(shares) and len(set(shares)) == 8


def test_the_share_moves_within_a_long_item_but_never_past_it():
    now, shares = [0.0], []
    work = Work(lambda: now[0])
    for seconds in work.follow([4, 8], "Checking", None):
        for _ in range(seconds):
            now[0] += 1
            shares.append(work.status().share)
    assert shares == [0] * 4 + [0.625, 0.75, 0.875] + [0.975] * 5


def test_a_terminal_shows_users_text_as_it_is(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    monkeypatch.setattr(terminal, "isatty", lambda: True, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress(), stage("Reading [red].csv"):
        print("a note", file=sys.stderr)
        for _ in range(3000):
            if "so far" in terminal.getvalue():
                break
            time.sleep(0.01)
    assert "Reading [red].csv (" in terminal.getvalue() and "a note" in terminal.getvalue()
