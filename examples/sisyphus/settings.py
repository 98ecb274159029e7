"""Sisyphus's settings: run all jobs on this machine, and wait only briefly between them."""

WAIT_PERIOD_BETWEEN_CHECKS = WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_CACHE = WAIT_PERIOD_MTIME_OF_INPUTS = 1


def engine():
    from sisyphus.localengine import LocalEngine

    return LocalEngine(cpus=2, mem=16)
