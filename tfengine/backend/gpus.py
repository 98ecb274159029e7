"""Keep a process to one GPU, or to none.

TensorFlow opens every visible card, and takes most of its memory, as soon as anything starts its eager runtime.
Building a while loop is enough. From then on the choice is fixed, so it has to be made before any graph exists.
"""

import contextlib
import ctypes
import os
import shutil
from dataclasses import dataclass, field
from typing import Any

from tfengine.backend import tf
from tfengine.errors import UserError

PhysicalDevice = Any


@dataclass
class _Visibility:
    """Tells our own narrowing of the visible cards from the user's, which we keep to."""

    offered: list[PhysicalDevice] = field(default_factory=list)
    chosen: list[PhysicalDevice] | None = None


_visibility = _Visibility()


def are_gpus_switched_off() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def offered_gpus() -> list[PhysicalDevice]:
    """The cards that CUDA_VISIBLE_DEVICES and the user's `tf.config.set_visible_devices` leave. This opens none."""
    visible = tf.config.get_visible_devices("GPU")
    if visible != _visibility.chosen:
        _visibility.offered = visible
    return [] if are_gpus_switched_off() else _visibility.offered


def use_only(gpu: PhysicalDevice | None) -> None:
    """Hide every other card. This one's memory is taken as it is needed."""
    offered_gpus()
    wanted = [gpu] if gpu else []
    try:
        tf.config.set_visible_devices(wanted, "GPU")
    except RuntimeError:  # the runtime has started
        opened = tf.config.get_visible_devices("GPU")
        if gpu and opened and opened[0] != gpu:  # a session cannot give the name GPU:0 to another card
            raise UserError(
                f"this process needs GPU {number_of(gpu)}, but TensorFlow has opened GPU {number_of(opened[0])} in it. "
                "Compute nothing with TensorFlow before the job starts, or set CUDA_VISIBLE_DEVICES outside."
            ) from None
        return
    _visibility.chosen = wanted
    if gpu:
        with contextlib.suppress(RuntimeError, ValueError):  # the user has set up its memory already
            tf.config.experimental.set_memory_growth(gpu, True)


def hide_gpus() -> None:
    use_only(None)


def number_of(gpu: PhysicalDevice) -> int:
    """Its place among the cards that CUDA_VISIBLE_DEVICES leaves."""
    return int(gpu.name.rpartition(":")[2])


def describe_gpu(gpu: PhysicalDevice) -> str:
    """As in "GPU 2 (NVIDIA A100)". The number is the one in CUDA_VISIBLE_DEVICES, if that is set."""
    names, number = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","), number_of(gpu)
    name = names[number].strip() if number < len(names) and names[number] else number
    return f"GPU {name} ({_details(gpu).get('device_name', 'of a plug-in')})"


def uses_cuda(gpu: PhysicalDevice) -> bool:
    """False for the card of a device plug-in, which has no cuDNN."""
    return "compute_capability" in _details(gpu)


def _details(gpu: PhysicalDevice) -> dict[str, Any]:
    try:
        return tf.config.experimental.get_device_details(gpu)
    except tf.errors.NotFoundError:  # a plug-in knows none until the card is open
        return {}


def unused_driver_warning() -> str | None:
    """What to tell a user whose machine has an NVIDIA driver, if TensorFlow finds no GPU on it."""
    if are_gpus_switched_off() or tf.config.list_physical_devices("GPU") or not _has_nvidia_driver():
        return None
    return (
        "this machine has an NVIDIA driver, but TensorFlow finds no usable GPU, so the job runs on the CPU. "
        f'{HOW_TO_GET_A_GPU} Set device = "cpu" if the CPU is what you want.'
    )


HOW_TO_GET_A_GPU = (
    "Install CUDA with the extra \"gpu\" (pip install '.[gpu]' in a clone, or pip install 'tensorflow[and-cuda]'), "
    "and check that nvidia-smi lists a card. TF_CPP_MIN_LOG_LEVEL=0 shows what TensorFlow cannot load."
)


def _has_nvidia_driver() -> bool:
    if os.path.exists("/proc/driver/nvidia") or shutil.which("nvidia-smi"):
        return True
    try:
        ctypes.CDLL("libcuda.so.1")  # all that some containers have of the driver
    except OSError:
        return False
    return True
