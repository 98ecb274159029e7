"""Choose the form of the arithmetic, and the threads, that suit the machine and the config."""

import functools
import logging
import os
from typing import Any

from tfengine.arithmetic.compiling import load_kernels
from tfengine.arithmetic.cudnn import CudnnArithmetic, lstm_fault
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.config.settings import RunSettings
from tfengine.errors import ConfigError, UserError

log = logging.getLogger(__name__)


def choose_arithmetic(settings: RunSettings, session_config: Any) -> Arithmetic:
    has_gpu, precision = session_config.device_count["GPU"], settings.mixed_precision or "float32"
    if settings.native_kernels and (has_gpu or settings.mixed_precision):
        raise ConfigError('key "native_kernels": they compute in float32 on a CPU. Remove the key.')
    if has_gpu:
        return _for_gpu(precision, session_config.SerializeToString())
    if settings.mixed_precision or settings.native_kernels is False:
        return Arithmetic(precision)
    try:
        load_kernels(session_config.intra_op_parallelism_threads or _cores())
    except UserError as error:
        if settings.native_kernels:
            raise ConfigError(f'key "native_kernels": {error}') from None
        _warn_once(f"going on with plain TensorFlow ops, which are slower, as {error}")
        return Arithmetic()
    return NativeArithmetic()


def fit_thread_pools(config: Any, settings: RunSettings) -> None:
    """The kernels fill few cores on their own. There, TensorFlow's threads only get in their way."""
    if _cores() <= 2 and not {"inter_op_parallelism_threads", "experimental"} & set(settings.tf_session_opts or {}):
        config.inter_op_parallelism_threads = -1  # one op after another, in the calling thread
        config.experimental.disable_thread_spinning = True


@functools.cache
def _for_gpu(precision: str, session_config: bytes) -> Arithmetic:
    if fault := lstm_fault(CudnnArithmetic(precision), tf.compat.v1.ConfigProto.FromString(session_config)):
        log.warning(f"LSTMs use plain TensorFlow ops rather than cuDNN, as {fault}.")
        return Arithmetic(precision)
    return CudnnArithmetic(precision)


def _cores() -> int:
    """As TensorFlow counts them."""
    if (given := os.environ.get("TF_NUM_INTRAOP_THREADS", "")).isdigit() and int(given):
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
