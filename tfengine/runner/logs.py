"""Route log lines: progress to standard output, warnings to standard error, and both to the files in the key `log`."""

import contextlib
import errno
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from tfengine.config.keys.settings import RunSettings
from tfengine.distributed import DistributedContext
from tfengine.distributed.watchdog import FROM_RANK
from tfengine.errors import ConfigError, Stopped, UserError, explain
from tfengine.files import cannot_write
from tfengine.progress import CLEAR_LINE, PLAIN_ONLY, has_terminal
from tfengine.runtime.hardware import ABOUT_RANK
from tfengine.tables import escape_for_stream

_output_errors: list[str] = []


class _LogFile:
    """A log file that survives a full disk: lines that do not fit are dropped, with one warning."""

    def __init__(self, path: str) -> None:
        self._path = path.replace("$date", time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime()))
        self._has_warned = False
        try:
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            problem = f"cannot write to {self._path} ({error.strerror})"
            raise ConfigError(f'key "log": {problem}. Choose another path.') from None

    def write(self, line: str) -> None:
        try:
            self._file.write(f"{line}\n".encode(errors="backslashreplace"))
        except OSError as error:
            if not self._has_warned:
                problem = cannot_write(self._path, error)
                _print(f"warning: {problem} The job continues without this log.", is_warning=True)
            self._has_warned = True

    def close(self) -> None:
        with contextlib.suppress(OSError):  # NFS may report a full disk only now
            self._file.close()


class _Rank0Handler(logging.Handler):
    """Prints the log of rank 0 and the warnings of all ranks, and writes them to the log files.

    Ranks tend to give the same warnings, so a warning is shown only as often as any single rank has given it.
    """

    def __init__(self, files: Sequence[_LogFile]) -> None:
        super().__init__()
        self._files = files
        self._raised, self._shown = Counter[tuple[int, str]](), Counter[str]()

    def emit(self, record: logging.LogRecord) -> None:
        line, rank = record.getMessage(), getattr(record, FROM_RANK, 0)
        if record.levelno == logging.WARNING:
            self._raised[rank, line] += 1
            if self._raised[rank, line] <= self._shown[line]:
                return
            self._shown[line] += 1
            line = f"warning: {line}" if rank == 0 else f"warning: {line} (rank {rank})"
        elif record.levelno >= logging.ERROR:
            line = f"error: {line}"
        for file in self._files:
            file.write(line)
        is_covered_by_bar = getattr(record, PLAIN_ONLY, False) and has_terminal()
        # Errors are printed by the caller, and a line about another rank by that rank.
        if record.levelno < logging.ERROR and not is_covered_by_bar and not getattr(record, ABOUT_RANK, 0):
            _print(line, is_warning=record.levelno == logging.WARNING)


class _OtherRankHandler(logging.Handler):
    """Sends this rank's warnings to rank 0, and prints only the lines that are about this rank."""

    def __init__(self, context: DistributedContext) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and self._context.watchdog:
            self._context.watchdog.forward_warning(record.getMessage())
        elif getattr(record, ABOUT_RANK, None) == self._context.rank:
            _print(record.getMessage(), is_warning=False)


def _print(line: str, *, is_warning: bool) -> None:
    """Print a log line, after erasing the progress bar."""
    # The watchdog's thread prints the other ranks' warnings, and has to outlive a closed pipe.
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.nullcontext() if is_main else contextlib.suppress(OSError):
        if has_terminal():
            print(CLEAR_LINE, end="", flush=True)
        stream = sys.stderr if is_warning else sys.stdout
        try:
            print(escape_for_stream(line, stream) + "\n", end="", file=stream, flush=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            _discard_output(stream, error)


def _discard_output(stream: TextIO, error: OSError) -> None:
    """Redirect a stream whose file cannot grow to the null device, so that the job can still finish."""
    with open(os.devnull, "wb") as nowhere:  # Python would try the unwritten text again, and fail at its exit
        os.dup2(nowhere.fileno(), stream.fileno())
    if stream is not sys.stderr:
        _output_errors.append(cannot_write("standard output", error))
        _print(f"warning: {_output_errors[0]} The job continues without it.", is_warning=True)


@contextlib.contextmanager
def logging_to(settings: RunSettings, context: DistributedContext) -> Iterator[None]:
    """Send the package's log to the terminal and to the log files while the block runs.

    Rank 0 logs for all ranks. Unless the block fails, it ends only when all ranks have sent their warnings.
    """
    paths = [settings.log] if isinstance(settings.log, str) else settings.log
    logger, verbosity = logging.getLogger("tfengine"), settings.log_verbosity
    with contextlib.ExitStack() as undo:
        own_paths = [path for path in paths if path not in ("", "stdout")] if context.rank == 0 else []
        files = [undo.enter_context(contextlib.closing(_LogFile(path))) for path in own_paths]
        handler = _OtherRankHandler(context) if context.rank else _Rank0Handler(files)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        undo.callback(logger.setLevel, logger.level)
        undo.callback(logger.removeHandler, handler)
        logger.propagate = False
        logger.setLevel(_log_level(verbosity))
        logger.addHandler(handler)
        context.count(True)  # a barrier: no rank may warn before rank 0 listens
        try:
            yield
        except Exception as error:
            logger.error(explain(error))
            raise
        except Stopped as stop:
            context.finish()
            for file in files:
                file.write(str(stop))
            raise
        context.finish()
    if _output_errors:
        raise UserError(f"{_output_errors.pop()} The job is done and its files are complete, but its output is lost.")


def _log_level(verbosity: int) -> int:
    if verbosity >= 4:
        return logging.DEBUG
    return logging.INFO if verbosity >= 1 else logging.WARNING
