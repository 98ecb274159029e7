"""Choose the kernels and the thread pools that suit the machine and the config."""

import functools
import logging
import resource
import socket
import sys
from typing import Any

from tfengine.arithmetic.compiling import has_bfloat16, load_kernels
from tfengine.arithmetic.cudnn import CudnnArithmetic, lstm_mismatch
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.xla.back_end import XlaArithmetic
from tfengine.backend import tf
from tfengine.backend.gpus import describe_gpu, unused_driver_warning, uses_cuda
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed import DistributedContext, Launch
from tfengine.distributed.cores import thread_count
from tfengine.distributed.devices import asks_for_cpu, own_gpu, session_config
from tfengine.errors import ConfigError, UserError

log = logging.getLogger(__name__)
ABOUT_RANK = "about_rank"
"""The attribute of a log record that is printed only by the rank it names. Rank 0 writes all to the log files."""


def choose_arithmetic(settings: RunSettings, config: Any) -> Arithmetic:
    """Return the back end for a session's `ConfigProto`: cuDNN and XLA on a GPU, our kernels on a CPU, or plain ops."""
    has_gpu, precision = config.device_count["GPU"], settings.mixed_precision or "float32"
    quantizes = bool(settings.quantize) and settings.task in ("eval", "forward", "search")
    if quantizes and has_gpu:
        raise ConfigError('key "quantize": is for a CPU. Remove it, or set device = "cpu".')
    if settings.task == "train" and settings.maximize_grad_norm:
        if settings.native_kernels or settings.mixed_precision:
            raise ConfigError('key "maximize_grad_norm": does not work with "native_kernels" or "mixed_precision".')
        return GpuArithmetic(precision) if has_gpu else Arithmetic()
    if has_gpu:
        gpu = tf.config.list_physical_devices("GPU")[int(config.gpu_options.visible_device_list or 0)]
        uncompiled = _for_gpu(precision, config.SerializeToString()) if uses_cuda(gpu) else GpuArithmetic(precision)
        return XlaArithmetic(precision, for_lstms=uncompiled) if settings.native_kernels else uncompiled
    if precision == "float16" or settings.native_kernels is False:
        return Arithmetic(precision, quantizes)
    try:
        load_kernels(_threads(config))
    except UserError as error:
        if settings.native_kernels:
            raise ConfigError(f'key "native_kernels": {error}') from None
        _warn_once(f"using plain TensorFlow ops, which are slower, as {error}")
        return Arithmetic(precision, quantizes)
    if precision == "bfloat16" and not has_bfloat16():
        _warn_once('computing in float32, as this processor has no instructions for the mixed_precision "bfloat16"')
        precision = "float32"
    return NativeArithmetic(precision, quantizes)


def fit_thread_pools(config: Any, settings: RunSettings) -> None:
    """Turn off TensorFlow's inter-op threads on one or two cores, which our kernels keep busy by themselves."""
    is_set_by_user = {"inter_op_parallelism_threads", "experimental"} & set(settings.tf_session_opts or {})
    if _threads(config) <= 2 and not is_set_by_user:
        config.inter_op_parallelism_threads = -1  # one op after another, in the calling thread
        config.experimental.disable_thread_spinning = True


@functools.cache
def _for_gpu(precision: str, config: bytes) -> Arithmetic:
    """Return the cuDNN back end if its LSTM passes a self-test, or else the plain one for GPUs."""
    if mismatch := lstm_mismatch(CudnnArithmetic(precision), tf.compat.v1.ConfigProto.FromString(config)):
        log.warning(f"LSTMs use plain TensorFlow ops rather than cuDNN, as {mismatch}.")
        return GpuArithmetic(precision)
    return CudnnArithmetic(precision)


def log_precision(arithmetic: Arithmetic) -> None:
    """Log the type in which weights are multiplied, unless it is float32."""
    if (precision := "int8" if arithmetic.quantizes else arithmetic.precision) != "float32":
        log.info(f"precision: {precision}")


def log_device(settings: RunSettings, context: DistributedContext) -> None:
    """Log the device that each rank computes on. All ranks must call it together, once per job."""
    gpu = own_gpu(settings, context.local_rank)
    threads = _threads(session_config(settings, context.local_rank, context.threads))
    cpu = "CPU, 1 thread" if threads == 1 else f"CPU, {threads} threads"
    device = describe_gpu(gpu) if gpu else cpu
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
    """Return the peak memory in bytes: of the tensors on this rank's GPU, or of the process on the host."""
    if on_gpu:
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _threads(config: Any) -> int:
    return config.intra_op_parallelism_threads or thread_count(Launch())


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
