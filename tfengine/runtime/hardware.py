"""Choose the form of the arithmetic, and the threads, that suit the machine and the config."""

import functools
import logging
import resource
import socket
import sys
import weakref
from typing import Any

from tfengine.arithmetic.compiling import load_kernels
from tfengine.arithmetic.cudnn import CudnnArithmetic, lstm_fault
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.backend.gpus import describe_gpu, unused_driver_warning, uses_cuda
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed import DistributedContext, Launch
from tfengine.distributed.cores import thread_count
from tfengine.distributed.devices import asks_for_cpu, own_gpu, session_config
from tfengine.errors import ConfigError, UserError

log = logging.getLogger(__name__)
ABOUT_RANK = "about_rank"
"""The attribute of a log record that only this rank prints. Rank 0 writes those of all ranks to the log files."""
_logged: weakref.WeakSet[DistributedContext] = weakref.WeakSet()


def choose_arithmetic(settings: RunSettings, config: Any) -> Arithmetic:
    has_gpu, precision = config.device_count["GPU"], settings.mixed_precision or "float32"
    if settings.native_kernels and has_gpu:
        raise ConfigError('key "native_kernels": they compute in float32 on a CPU. Remove the key.')
    if has_gpu:
        gpu = tf.config.list_physical_devices("GPU")[int(config.gpu_options.visible_device_list or 0)]
        return _for_gpu(precision, config.SerializeToString()) if uses_cuda(gpu) else GpuArithmetic(precision)
    if settings.mixed_precision or settings.native_kernels is False:
        return Arithmetic(precision)
    try:
        load_kernels(_threads(config))
    except UserError as error:
        if settings.native_kernels:
            raise ConfigError(f'key "native_kernels": {error}') from None
        _warn_once(f"going on with plain TensorFlow ops, which are slower, as {error}")
        return Arithmetic()
    return NativeArithmetic()


def fit_thread_pools(config: Any, settings: RunSettings) -> None:
    """The kernels fill few cores on their own. There, TensorFlow's threads only get in their way."""
    if _threads(config) <= 2 and not {"inter_op_parallelism_threads", "experimental"} & set(
        settings.tf_session_opts or {}
    ):
        config.inter_op_parallelism_threads = -1  # one op after another, in the calling thread
        config.experimental.disable_thread_spinning = True


@functools.cache
def _for_gpu(precision: str, config: bytes) -> Arithmetic:
    if fault := lstm_fault(CudnnArithmetic(precision), tf.compat.v1.ConfigProto.FromString(config)):
        log.warning(f"LSTMs use plain TensorFlow ops rather than cuDNN, as {fault}.")
        return GpuArithmetic(precision)
    return CudnnArithmetic(precision)


def log_device(settings: RunSettings, context: DistributedContext) -> None:
    """Say what this rank computes on, once for each job. All ranks have to call it together."""
    if context in _logged:
        return
    _logged.add(context)
    gpu = own_gpu(settings, context.local_rank)
    threads = _threads(session_config(settings, context.local_rank, context.threads))
    device = describe_gpu(gpu) if gpu else f"CPU, {threads} thread{'s' if threads > 1 else ''}"
    if context.num_ranks == 1:
        log.info(f"device: {device}")
    else:
        place = f"rank {context.rank} of {context.num_ranks} on {socket.gethostname()}"
        lines = context.gather(f"{place}: device {device}; transport {context.describe_transport()}")
        for rank, line in enumerate(lines):
            log.info(line, extra={ABOUT_RANK: rank})
    if not gpu and not asks_for_cpu(settings) and (warning := unused_driver_warning()):
        log.warning(warning)
    if context.host_fallback and not context.options.sync_on_cpu:
        log.warning(f"gradients go through host memory, which is slower: {context.host_fallback}")


def peak_memory(*, on_gpu: bool) -> int:
    """The most bytes that tensors have held on the rank's GPU, or that the process has held on the host."""
    if on_gpu:
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _threads(config: Any) -> int:
    return config.intra_op_parallelism_threads or thread_count(Launch())


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
