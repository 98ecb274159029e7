"""Collect the warnings about data, so that a report can show each of them once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gets the distinct warnings of `tfengine.data` in place of the log, or of an outer block."""
    logger, messages = logging.getLogger("tfengine.data"), list[str]()

    def is_logged(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING and record.getMessage() not in messages:
            messages.append(record.getMessage())
        return record.levelno != logging.WARNING

    logger.filters.insert(0, is_logged)
    try:
        yield messages
    finally:
        logger.removeFilter(is_logged)
