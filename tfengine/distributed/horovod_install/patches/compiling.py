"""Make the release compile and link against current TensorFlow, and sooner."""

from tfengine.distributed.horovod_install.patches.patch import Replace

_OPS = "horovod/tensorflow/mpi_ops.cc"

PATCHES = (
    # The bridge to XLA is optional, and TensorFlow no longer has what it uses.
    Replace(
        "horovod/tensorflow/CMakeLists.txt",
        'list(APPEND TF_SOURCES "${PROJECT_SOURCE_DIR}/horovod/tensorflow/xla_mpi_ops.cc")',
        "",
    ),
    # TensorFlow has moved this header, and dropped the function that gave a stream's CUDA handle.
    Replace(
        _OPS,
        '#include "tensorflow/compiler/xla/stream_executor/stream.h"',
        """#include "xla/stream_executor/stream.h"
GpuStreamHandle stream_executor::gpu::AsGpuStreamValue(Stream* stream) {
  return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream);
}""",
    ),
    # NVIDIA's wheel has NCCL only under its versioned name. And the nvcc that we chose wins over the one on the PATH.
    Replace("cmake/Modules/FindNCCL.cmake", 'NCCL_LIBNAME "nccl"', 'NCCL_LIBNAME "libnccl.so.2"'),
    Replace("cmake/build_utils.py", "['nvcc', cuda_nvcc]", "[cuda_nvcc]"),
    # Debug information, and second copies of Gloo and the CUDA kernels that nothing links, would double the time.
    Replace("CMakeLists.txt", "project(horovod CXX)", '@@\nset(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -DNDEBUG")'),
    Replace("CMakeLists.txt", "add_subdirectory(third_party/gloo", "@@ EXCLUDE_FROM_ALL"),
    Replace("CMakeLists.txt", "add_subdirectory(horovod/common/ops/cuda", "@@ EXCLUDE_FROM_ALL"),
)
