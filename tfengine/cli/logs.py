"""Where log lines go: progress to standard output, warnings to standard error, and both to the files in `log`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfengine.cli.printing import encodable
from tfengine.config.settings import RunSettings
from tfengine.errors import ConfigError, Stopped, explain
from tfengine.progress import CLEAR_LINE, PLAIN_ONLY


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        kind = "error: " if record.levelno == logging.ERROR else "warning: " * (record.levelno >= logging.WARNING)
        return kind + record.getMessage()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.ERROR:  # the caller prints it
            return
        if sys.stdout.isatty():
            if getattr(record, PLAIN_ONLY, False):
                return
            print(CLEAR_LINE, end="", flush=True)
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        print(encodable(self.format(record), stream), file=stream, flush=True)


def _file_handler(path: str) -> logging.Handler:
    path = path.replace("$date", time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime()))
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f'key "log": cannot write to {path} ({error.strerror}). Choose another path.') from None


@contextmanager
def logging_to(settings: RunSettings, rank: int) -> Iterator[None]:
    """Rank 0 logs for all ranks."""
    paths = [] if rank else [settings.log] if isinstance(settings.log, str) else settings.log
    handlers = [_Console(), *(_file_handler(path) for path in paths if path not in ("", "stdout"))]
    logger, verbosity = logging.getLogger("tfengine"), settings.log_verbosity
    level, propagate = logger.level, logger.propagate
    chosen = logging.DEBUG if verbosity >= 4 else logging.INFO if verbosity >= 1 else logging.WARNING
    logger.setLevel(logging.ERROR if rank else chosen)
    logger.propagate = False
    for handler in handlers:
        handler.setFormatter(_Formatter())
        logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        logger.error(explain(error))
        raise
    except Stopped as stop:
        for handler in handlers[1:]:
            handler.handle(logging.makeLogRecord({"msg": stop, "levelno": logging.INFO}))
        raise
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()
        logger.setLevel(level)
        logger.propagate = propagate
