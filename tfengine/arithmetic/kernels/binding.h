// Defines ops through TensorFlow's C API, whose headers compile in a moment and whose ABI is stable.
#pragma once
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/kernels_experimental.h"
#include "tensorflow/c/ops.h"
#include "threads.h"

using Shape = std::vector<Index>;
using Status = std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)>;

inline Status new_status() { return {TF_NewStatus(), TF_DeleteStatus}; }

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

// A view of a tensor's data. `width` is the size of its last axis, and `rows` the number of elements in the others.
struct Array {
  void* data;
  Shape shape;
  Index size;

  float* floats() const { return static_cast<float*>(data); }
  Index width() const { return shape.empty() ? 1 : shape.back(); }
  Index rows() const {
    Index rows = 1;
    for (size_t axis = 0; axis + 1 < shape.size(); axis++) rows *= shape[axis];
    return rows;
  }
  Shape with_width(Index width) const {
    Shape changed = shape;
    require(!changed.empty(), "an operand has no axes");
    changed.back() = width;
    return changed;
  }
};

// One execution of an op, with access to its inputs and outputs.
// Every op has the attribute `options`, a list of integers.
class Call {
 public:
  struct Failed {};  // thrown once the error has been reported to TensorFlow
  const std::vector<std::int64_t>& options;

  Call(TF_OpKernelContext* context, const std::vector<std::int64_t>& options) : options(options), context_(context) {}
  ~Call() { std::for_each(tensors_.begin(), tensors_.end(), TF_DeleteTensor); }

  Array input(int index) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context_, index, &tensor, status_.get());
    return view_of(tensor);
  }

  // Returns the value of a variable, to be changed in place. It is copied first if a read still holds it.
  Array variable(int index) {
    auto copy = [](TF_OpKernelContext*, TF_Tensor* from, TF_Tensor* to) {
      std::copy_n(static_cast<const char*>(TF_TensorData(from)), TF_TensorByteSize(from),
                  static_cast<char*>(TF_TensorData(to)));
      TF_DeleteTensor(from);
      TF_DeleteTensor(to);
    };
    TF_Tensor* tensor = nullptr;
    TF_GetInputTensorFromVariable(context_, index, /*lock_held=*/false, /*isVariantType=*/false, /*sparse=*/false, copy,
                                  &tensor, status_.get());
    if (!tensor && TF_GetCode(status_.get()) == TF_OK) throw Failed{};  // TensorFlow has reported it by itself
    return view_of(tensor);
  }

  Array output(int index, const Shape& shape) {
    size_t bytes = sizeof(float);
    for (Index size : shape) bytes *= size;
    return view_of(TF_AllocateOutput(context_, index, TF_FLOAT, shape.data(), shape.size(), bytes, status_.get()));
  }

  // Returns an output that starts as a copy of the input `source`, and may be longer.
  // It reuses the input's memory if no other op needs that.
  Array output_from(int index, int source, Shape shape = {}) {
    if (shape.empty()) {
      shape = input(source).shape;
      TF_DeleteTensor(tensors_.back());  // a second reference would prevent the reuse
      tensors_.pop_back();
    }
    int reused = -1;
    Array result = view_of(TF_ForwardInputOrAllocateOutput(context_, &source, 1, index, shape.data(), shape.size(),
                                                           &reused, status_.get()));
    if (reused < 0) {
      Array from = input(source);
      in_parallel(std::min(from.size, result.size), 1 << 16, [&](Index first, Index end) {
        std::copy(from.floats() + first, from.floats() + end, result.floats() + first);
      });
    }
    return result;
  }

  void fail(TF_Code code, const char* problem) {
    TF_SetStatus(status_.get(), code, problem);
    TF_OpKernelContext_Failure(context_, status_.get());
  }

 private:
  // Keeps `tensor` alive until the call ends, and returns a view of it.
  Array view_of(TF_Tensor* tensor) {
    if (TF_GetCode(status_.get()) != TF_OK) {
      TF_OpKernelContext_Failure(context_, status_.get());
      throw Failed{};
    }
    tensors_.push_back(tensor);
    Shape shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); axis++) shape[axis] = TF_Dim(tensor, axis);
    return {TF_TensorData(tensor), shape, TF_TensorElementCount(tensor)};
  }

  TF_OpKernelContext* context_;
  Status status_ = new_status();
  std::vector<TF_Tensor*> tensors_;
};

// Registers an op and its CPU kernel. Inputs and outputs are written "name: type". Python sets the static shapes.
template <void (*compute)(Call&)>
bool define_op(const char* name, std::initializer_list<const char*> inputs,
               std::initializer_list<const char*> outputs) {
  using Options = std::vector<std::int64_t>;
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const char* input : inputs) TF_OpDefinitionBuilderAddInput(op, input);
  for (const char* output : outputs) TF_OpDefinitionBuilderAddOutput(op, output);
  TF_OpDefinitionBuilderAddAttr(op, "options: list(int) = []");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, new_status().get());
  auto create = [](TF_OpKernelConstruction* construction) -> void* {
    std::int32_t count = 0, total = 0;
    TF_OpKernelConstruction_GetAttrSize(construction, "options", &count, &total, new_status().get());
    auto* options = new Options(std::max(count, 0));
    TF_OpKernelConstruction_GetAttrInt64List(construction, "options", options->data(), options->size(),
                                             new_status().get());
    return options;
  };
  auto run = [](void* options, TF_OpKernelContext* context) {
    Call call(context, *static_cast<Options*>(options));
    try {
      compute(call);
    } catch (const std::logic_error& error) {
      call.fail(TF_INVALID_ARGUMENT, error.what());
    } catch (const std::bad_alloc&) {
      call.fail(TF_RESOURCE_EXHAUSTED, "out of memory");
    } catch (const Call::Failed&) {
    }
  };
  auto destroy = [](void* options) { delete static_cast<Options*>(options); };
  TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, run, destroy), new_status().get());
  return true;
}
