"""`tfengine install-horovod`: build Horovod or reuse an earlier build, test it, and install it."""

from collections.abc import Callable
from pathlib import Path

from tfengine.distributed.horovod_install import build as horovod_build
from tfengine.distributed.horovod_install.build import VERSION, BuildOptions
from tfengine.distributed.horovod_install.cuda import find_toolkit, tensorflow_cuda_major
from tfengine.errors import UserError
from tfengine.progress import fraction_progress


def install_horovod(*, mpi: bool, nccl: bool, target: Path | None, report: Callable[[str], object]) -> None:
    """Install Horovod into the environment, or into the folder `target`. `report` gets a line for each stage."""
    cuda = find_toolkit(tensorflow_cuda_major()) if nccl else None
    if cuda:
        report(f"using the CUDA compiler in {cuda.cuda_home} and NCCL in {cuda.nccl_home}")
    options = BuildOptions(mpi=mpi, cuda=cuda)
    wheel = horovod_build.cached_wheel(options)
    if wheel:
        report(f"using the wheel built earlier, {wheel}")
    else:
        options.check_tools()
        report(f"downloading and building Horovod {VERSION}, which takes some minutes")
        with fraction_progress("building") as set_fraction:
            wheel = horovod_build.build_wheel(options, set_fraction)
    report("testing it on two ranks before it is installed")
    try:
        horovod_build.run_self_test(wheel, options, report)
    except UserError:
        wheel.unlink()  # so that the next attempt builds it again
        raise
    horovod_build.install(wheel, target)
