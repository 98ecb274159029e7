"""Report the versions and devices, and check the accelerated ops on one device.

Run it with `python -m`, and pass the local rank.
"""

import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterator

from tfengine import __version__
from tfengine.backend import tf, tune_process
from tfengine.backend.gpus import HOW_TO_GET_A_GPU, describe_gpu, offered_gpus, unused_driver_warning
from tfengine.commands.doctor.accelerated import compare_accelerated_paths
from tfengine.commands.doctor.results import CheckResult
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed.cores import allowed_cores, thread_count
from tfengine.distributed.devices import session_config
from tfengine.distributed.launch import Launch

GPU_CHECK = "GPU"
"""There is one result of this name for each usable GPU."""
_PACKAGES = r"numpy|h5py|horovod|nvidia-(cuda-runtime|cudnn|nccl)(-cu\d+)?"


def describe_versions() -> CheckResult:
    cuda = "(built for CUDA)" if tf.test.is_built_with_cuda() else "(built without CUDA)"
    parts = [
        f"tfengine {__version__}",
        f"Python {platform.python_version()}",
        f"TensorFlow {tf.version.VERSION} {cuda}",
    ]
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    parts += sorted(f"{name} {version}" for name, version in installed.items() if re.fullmatch(_PACKAGES, name or ""))
    return CheckResult("versions", ", ".join(parts))


def describe_devices() -> Iterator[CheckResult]:
    cores = f"{len(allowed_cores())} cores, {thread_count(Launch())} threads"
    no_gpu = "" if offered_gpus() else "; no GPU is visible"
    yield CheckResult("CPU", f"{platform.system()} on {platform.machine()}, {cores}{no_gpu}")
    for gpu in offered_gpus():
        yield CheckResult(GPU_CHECK, describe_gpu(gpu))
    if unused_driver_warning():
        yield CheckResult("driver", "there is an NVIDIA driver, but TensorFlow finds no usable GPU", HOW_TO_GET_A_GPU)


def compare_paths(local_rank: int) -> Iterator[CheckResult]:
    """Yield the comparison of each accelerated op with its reference, on the device of this local rank."""
    settings = RunSettings()
    config = session_config(settings, local_rank)
    gpu_name = f"GPU {config.gpu_options.visible_device_list}: " if len(offered_gpus()) > 1 else ""
    for comparison in compare_accelerated_paths(settings, config):
        text = f"{gpu_name}{comparison.compared}: error {comparison.error:.0e}, tolerance {comparison.tolerance:.0e}"
        yield CheckResult(comparison.name, text, None if comparison.passed else comparison.remedy)


def main(local_rank: int) -> None:
    tune_process()
    if local_rank == 0:
        describe_versions().send()
        for result in describe_devices():
            result.send()
    for result in compare_paths(local_rank):
        result.send()


if __name__ == "__main__":
    main(int(sys.argv[1]))
