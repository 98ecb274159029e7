"""Restrict a process to one GPU, or to none.

TensorFlow opens every visible GPU, and takes most of its memory, as soon as anything starts its eager runtime. Building
a while loop is enough. From then on the visible GPUs are fixed, so they have to be chosen before any graph exists.
"""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tfengine.backend import tf
from tfengine.backend.private import set_eager_runtime_aside
from tfengine.errors import UserError

PhysicalDevice = Any


@dataclass
class _Visibility:
    """Records which GPUs this module has hidden, to tell them from those that the user has hidden."""

    offered: list[PhysicalDevice] = field(default_factory=list)
    """The GPUs that the user has left visible."""
    chosen: list[PhysicalDevice] | None = None
    """The GPUs that `use_only` has left visible."""
    undo: contextlib.ExitStack | None = None
    """Set within `restore_visible_gpus`, until GPUs are first hidden."""


_visibility = _Visibility()


def are_gpus_switched_off() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES hides all GPUs."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def offered_gpus() -> list[PhysicalDevice]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES and the user's `set_visible_devices` allow, without opening any."""
    visible = tf.config.get_visible_devices("GPU")
    if visible != _visibility.chosen:
        _visibility.offered = visible
    return [] if are_gpus_switched_off() else _visibility.offered


def use_only(gpu: PhysicalDevice | None) -> None:
    """Hide all GPUs except `gpu`, and let TensorFlow allocate that GPU's memory on demand."""
    offered_gpus()  # records the user's choice before it is narrowed
    wanted = [gpu] if gpu else []
    if _visibility.undo is not None and wanted != tf.config.get_visible_devices("GPU"):
        _use_temporary_runtime(_visibility.undo)
    try:
        tf.config.set_visible_devices(wanted, "GPU")
    except RuntimeError:  # the runtime has started
        opened = tf.config.get_visible_devices("GPU")
        if gpu and opened and opened[0] != gpu:  # a session cannot give the name GPU:0 to another GPU
            raise UserError(
                f"this process needs GPU {number_of(gpu)}, but TensorFlow has opened GPU {number_of(opened[0])} in it. "
                "Run no TensorFlow op before the job starts, or set CUDA_VISIBLE_DEVICES for the process."
            ) from None
        return
    _visibility.chosen = wanted
    if gpu:
        with contextlib.suppress(RuntimeError, ValueError):  # the user has set up its memory already
            tf.config.experimental.set_memory_growth(gpu, True)


def hide_gpus() -> None:
    use_only(None)


@contextlib.contextmanager
def restore_visible_gpus() -> Iterator[None]:
    """Make the GPUs that `use_only` hides in the block visible again afterwards."""
    outer = _visibility.undo
    with contextlib.ExitStack() as undo:
        _visibility.undo = undo
        try:
            yield
        finally:
            _visibility.undo = outer


def _use_temporary_runtime(undo: contextlib.ExitStack) -> None:
    """Give the job an eager runtime of its own, so that the caller's runtime keeps its visible GPUs."""
    _visibility.undo = None
    restore_runtime = set_eager_runtime_aside()
    if restore_runtime is None:
        return
    chosen_before = _visibility.chosen

    def restore() -> None:
        # TensorFlow binds the name GPU:0 to a GPU once per process. The caller's runtime would bind it to its first.
        if not _visibility.chosen or _visibility.chosen == _visibility.offered[:1]:
            restore_runtime()
            _visibility.chosen = chosen_before

    undo.callback(restore)


def number_of(gpu: PhysicalDevice) -> int:
    """Return the GPU's index among those that CUDA_VISIBLE_DEVICES allows."""
    return int(gpu.name.rpartition(":")[2])


def describe_gpu(gpu: PhysicalDevice) -> str:
    """Return a name such as "GPU 2 (NVIDIA A100)". The number is the one in CUDA_VISIBLE_DEVICES, if that is set."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    index = number_of(gpu)
    number = listed[index].strip() if index < len(listed) and listed[index] else index
    return f"GPU {number} ({_details(gpu).get('device_name', 'of a plug-in')})"


def uses_cuda(gpu: PhysicalDevice) -> bool:
    """Return whether the GPU is a CUDA device. The GPU of a device plug-in is not, and has no cuDNN."""
    return "compute_capability" in _details(gpu)


def _details(gpu: PhysicalDevice) -> dict[str, Any]:
    try:
        return tf.config.experimental.get_device_details(gpu)
    except tf.errors.NotFoundError:  # a plug-in has no details until the GPU is open
        return {}


def unused_driver_warning() -> str | None:
    """Return a warning if the machine has an NVIDIA driver but TensorFlow finds no GPU, or else None."""
    if are_gpus_switched_off() or tf.config.list_physical_devices("GPU") or not _has_nvidia_driver():
        return None
    return (
        "this machine has an NVIDIA driver, but TensorFlow finds no usable GPU, so the job runs on the CPU. "
        f'{HOW_TO_GET_A_GPU} Set device = "cpu" if the CPU is what you want.'
    )


HOW_TO_GET_A_GPU = (
    "Install CUDA with the extra \"gpu\" (pip install '.[gpu]' in a clone, or pip install 'tensorflow[and-cuda]'), "
    "and check that nvidia-smi lists a GPU. TF_CPP_MIN_LOG_LEVEL=0 shows what TensorFlow cannot load."
)


def _has_nvidia_driver() -> bool:
    if os.path.exists("/proc/driver/nvidia") or shutil.which("nvidia-smi"):
        return True
    try:
        ctypes.CDLL("libcuda.so.1")  # some containers have only this part of the driver
    except OSError:
        return False
    return True
