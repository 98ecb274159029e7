// An all-reduce by NCCL on TensorFlow's own CUDA stream. TensorFlow's collectives would need its gRPC server, which
// has no authentication. Python loads NCCL and hands its functions over, so this compiles without CUDA's headers.
#define EIGEN_USE_THREADS
#include "tensorflow/core/framework/op.h"

#include <cstring>

#include "tensorflow/core/framework/op_kernel.h"
#include "xla/stream_executor/stream.h"

namespace {

// NCCL's ABI.
struct UniqueId {
  char bytes[128];
};
constexpr int kSuccess = 0, kSum = 0, kFloat32 = 7, kFloat64 = 8;

struct Group {
  int (*init_rank)(void** communicator, int num_ranks, UniqueId id, int rank);
  int (*all_reduce)(const void* from, void* to, size_t count, int type, int op, void* communicator, void* stream);
  const char* (*error_text)(int result);
  UniqueId id;
  int rank, num_ranks;
  void* communicator;
} group;

absl::Status to_status(const char* function, int result) {
  if (result == kSuccess) return absl::OkStatus();
  return absl::InternalError(std::string(function) + ": " + group.error_text(result));
}

// The graph chains these ops, so they never run side by side, and all ranks enqueue them in one order.
class AllReduce : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tensorflow::OpKernelContext* context) override {
    // A communicator belongs to the thread's current card. TensorFlow selects our card only within a kernel.
    if (!group.communicator) {
      void* communicator = nullptr;
      OP_REQUIRES_OK(context, to_status("ncclCommInitRank",
                                        group.init_rank(&communicator, group.num_ranks, group.id, group.rank)));
      group.communicator = communicator;
    }
    const tensorflow::Tensor& values = context->input(0);
    tensorflow::Tensor* sums = nullptr;
    OP_REQUIRES_OK(context, context->forward_input_or_allocate_output({0}, 0, values.shape(), &sums));
    void* stream = context->op_device_context()->stream()->platform_specific_handle().stream;
    int type = values.dtype() == tensorflow::DT_FLOAT ? kFloat32 : kFloat64;
    OP_REQUIRES_OK(context,
                   to_status("ncclAllReduce", group.all_reduce(values.data(), sums->data(), values.NumElements(), type,
                                                               kSum, group.communicator, stream)));
  }
};

}  // namespace

REGISTER_OP("TfengineNcclAllReduce").Input("values: T").Output("sums: T").Attr("T: {float, double}").SetIsStateful();
REGISTER_KERNEL_BUILDER(Name("TfengineNcclAllReduce").Device(tensorflow::DEVICE_GPU), AllReduce);

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void tfengine_nccl_prepare(void* init_rank, void* all_reduce, void* error_text, const char* id, int rank,
                                    int num_ranks) {
  group = {reinterpret_cast<decltype(group.init_rank)>(init_rank),
           reinterpret_cast<decltype(group.all_reduce)>(all_reduce),
           reinterpret_cast<decltype(group.error_text)>(error_text),
           {},
           rank,
           num_ranks,
           nullptr};
  std::memcpy(group.id.bytes, id, sizeof group.id.bytes);
}

EXPORTED void* tfengine_nccl_communicator() { return group.communicator; }
