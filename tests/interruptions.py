"""Fixtures that stop or kill a command after a number of batches."""

import signal

import pytest

from tfengine.errors import Stopped
from tfengine.runtime.passes import Pass


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture
def after_batches(monkeypatch):
    """Calls a function once, after so many more batches."""
    plan, record = [], Pass.record

    def counted(self, batch, values):
        record(self, batch, values)
        if plan and (action := plan.pop(0)):
            action()

    monkeypatch.setattr(Pass, "record", counted)
    return lambda count, action: plan.__setitem__(slice(None), [None] * (count - 1) + [action])


@pytest.fixture
def stop(project, after_batches):
    def stop_after(count, *overrides, number=signal.SIGTERM):
        after_batches(count, lambda: signal.raise_signal(number))
        stopped = project.attempt("train", "config.py", *overrides)
        assert stopped.code == Stopped.STATUS == 75, stopped.err
        return stopped

    return stop_after


@pytest.fixture
def killed(project, after_batches):
    def kill_after(count, command, *overrides):
        after_batches(count, kill)
        with pytest.raises(Killed):
            project.run(command, *overrides)

    return kill_after
