"""Versions, devices, and the accelerated paths on one device. Run as `python -m`, with the local rank."""

import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterator

from tfengine import __version__
from tfengine.backend import tf, tune_process
from tfengine.backend.gpus import HOW_TO_GET_A_GPU, describe_gpu, offered_gpus, unused_driver_warning
from tfengine.commands.doctor.accelerated import compare_accelerated_paths
from tfengine.commands.doctor.findings import Finding
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed.cores import allowed_cores, thread_count
from tfengine.distributed.devices import session_config
from tfengine.distributed.launch import Launch

GPU_CHECK = "GPU"
"""There is one finding of this name for each usable card."""
_PACKAGES = r"numpy|h5py|horovod|nvidia-(cuda-runtime|cudnn|nccl)(-cu\d+)?"


def describe_versions() -> Finding:
    cuda = "(built for CUDA)" if tf.test.is_built_with_cuda() else "(built without CUDA)"
    parts = [
        f"tfengine {__version__}",
        f"Python {platform.python_version()}",
        f"TensorFlow {tf.version.VERSION} {cuda}",
    ]
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    parts += sorted(f"{name} {version}" for name, version in installed.items() if re.fullmatch(_PACKAGES, name or ""))
    return Finding("versions", ", ".join(parts))


def describe_devices() -> Iterator[Finding]:
    cores = f"{len(allowed_cores())} cores, {thread_count(Launch())} threads"
    no_gpu = "" if offered_gpus() else "; no GPU is visible"
    yield Finding("CPU", f"{platform.system()} on {platform.machine()}, {cores}{no_gpu}")
    for gpu in offered_gpus():
        yield Finding(GPU_CHECK, describe_gpu(gpu))
    if unused_driver_warning():
        yield Finding("driver", "there is an NVIDIA driver, but TensorFlow finds no usable GPU", HOW_TO_GET_A_GPU)


def compare_paths(local_rank: int) -> Iterator[Finding]:
    settings = RunSettings()
    config = session_config(settings, local_rank)
    card = f"GPU {config.gpu_options.visible_device_list}: " if len(offered_gpus()) > 1 else ""
    for comparison in compare_accelerated_paths(settings, config):
        text = f"{card}{comparison.compared}: error {comparison.error:.0e}, at most {comparison.tolerance:.0e}"
        yield Finding(comparison.name, text, None if comparison.passed else comparison.remedy)


def main(local_rank: int) -> None:
    tune_process()
    if local_rank == 0:
        describe_versions().send()
        for finding in describe_devices():
            finding.send()
    for finding in compare_paths(local_rank):
        finding.send()


if __name__ == "__main__":
    main(int(sys.argv[1]))
