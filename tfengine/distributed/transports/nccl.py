"""Sum between GPUs through NCCL, with an op of our own. The job's transport carries NCCL's id to all ranks."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.backend.op_library import OpLibrary
from tfengine.distributed.launch import Launch
from tfengine.errors import UserError, explain
from tfengine.tensor.tensor import Raw

_LIBRARY = "libnccl.so.2"
_ID_BYTES = 128
Gather = Callable[[Any], list[Any]]


def keep_nccl_private(launch: Launch) -> None:
    """Set NCCL's environment so that it opens no needless ports, also under Horovod. The user's own settings win."""
    os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # its status service answers every user of the host
    if launch.is_on_one_host:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "=lo")


def nccl_op_library() -> OpLibrary:
    flags = ("-O1", "-w", "-DNDEBUG", *(flag for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")))
    return OpLibrary("nccl", "the op for NCCL", Path(__file__).parent / "nccl_op" / "op.cc", flags)


def load_nccl() -> ctypes.CDLL:
    """Load NCCL from NVIDIA's wheel, which TensorFlow uses too, or else from the system."""
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else None
    found = [Path(folder, "nccl", "lib", _LIBRARY) for folder in folders or ()]
    try:
        return ctypes.CDLL(next((str(path) for path in found if path.exists()), _LIBRARY))
    except OSError as error:
        raise UserError(f'{error}. Install the extra "gpu", which has NCCL.') from None


class Nccl:
    """An NCCL communicator of all ranks. Make it with `create_on_all_ranks`."""

    def __init__(self) -> None:
        self._nccl = load_nccl()
        self._op = nccl_op_library().load()
        self._nccl.ncclGetErrorString.restype = ctypes.c_char_p
        self._op.tfengine_nccl_communicator.restype = ctypes.c_void_p

    @classmethod
    def create_on_all_ranks(cls, launch: Launch, config: Any, gather: Gather) -> "Nccl":
        """Connect, and try a sum. If any rank fails, all raise the same `UserError`."""
        nccl = _on_all_ranks(cls, gather)
        unique_id = gather(_on_all_ranks(lambda: None if launch.rank else nccl._new_id(), gather))[0]
        functions = [getattr(nccl._nccl, name) for name in ("ncclCommInitRank", "ncclAllReduce", "ncclGetErrorString")]
        nccl._op.tfengine_nccl_prepare(*functions, unique_id, launch.rank, launch.num_ranks)
        _on_all_ranks(lambda: nccl._try_sum(launch, config), gather)
        return nccl

    def all_reduce(self, tensor: Raw) -> Raw:
        """Add an op on the GPU that sums a float32 or float64 tensor over the ranks."""
        with tf.device("/gpu:0"):
            op = tf.compat.v1.get_default_graph().create_op("TfengineNcclAllReduce", [tensor], [tensor.dtype])
        op.outputs[0].set_shape(tensor.shape)
        return op.outputs[0]

    def close(self) -> None:
        self._nccl.ncclCommDestroy(ctypes.c_void_p(self._op.tfengine_nccl_communicator()))

    def _new_id(self) -> bytes:
        unique_id = ctypes.create_string_buffer(_ID_BYTES)
        if result := self._nccl.ncclGetUniqueId(unique_id):
            raise UserError(f"ncclGetUniqueId: {self._nccl.ncclGetErrorString(result).decode()}")
        return unique_id.raw

    def _try_sum(self, launch: Launch, config: Any) -> None:
        values = np.arange(1024, dtype=np.float32)
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            own = tf.compat.v1.placeholder(tf.float32, values.shape)
            total = session.run(self.all_reduce(own), {own: values + launch.rank})
        if not np.array_equal(total, values * launch.num_ranks + sum(range(launch.num_ranks))):
            raise UserError("a test sum came out wrong. Try NCCL_P2P_DISABLE=1.")


def _on_all_ranks(work: Callable[[], Any], gather: Gather) -> Any:
    """Call `work` on every rank, and return this rank's result. If it fails on any, raise on all, so none waits."""
    result, problem = None, None
    try:
        result = work()
    except (UserError, tf.errors.OpError) as error:
        problem = explain(error)
    if first_problem := next(filter(None, gather(problem)), None):
        raise UserError(first_problem)
    return result
