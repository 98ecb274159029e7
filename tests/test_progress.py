"""Progress is a bar in a terminal, and plain lines everywhere else."""

import io
import sys
import threading
import time

import pytest

from tfengine import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_pipe_gets_a_plain_line_every_ten_seconds(capsys, monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter([0, 1, 3, 4, 14]).__next__)
    with progress.count_progress("reading", 4) as advance:
        for _ in range(4):
            advance(1)
    monkeypatch.undo()
    assert capsys.readouterr() == ("", "reading: 2 of 4 (50%)\nreading: 4 of 4 (100%)\n")


@pytest.mark.parametrize(("has_tqdm", "expected"), [(True, "0/4"), (False, "reading: 1 of 4 (25%)\n")])
def test_a_terminal_gets_a_bar_if_tqdm_is_installed_and_no_thread_is_left(monkeypatch, has_tqdm, expected):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_COUNT_DELAY_SECONDS", 0)
    if not has_tqdm:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    threads = set(threading.enumerate())
    with progress.count_progress("reading", 4) as advance:
        advance(1)
    assert expected in terminal.getvalue() and set(threading.enumerate()) <= threads


def test_a_fraction_gives_a_pipe_one_line_for_each_tenth(capsys):
    with progress.fraction_progress("building") as set_fraction:
        for done in (0.05, 0.1, 0.15, 0.5):
            set_fraction(done)
    assert [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()] == [
        "building: 10%",
        "building: 50%",
    ]
