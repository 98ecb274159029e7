// Defines ops through TensorFlow's C API, whose headers compile in a moment and whose ABI is stable.
#pragma once
#include <memory>
#include <numeric>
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

inline Index product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies<>());
}

// Broadcasts an array of `shape` to `target`, and returns the offset into it for each element of the target's leading
// axes. Those are all but the `last` ones.
inline std::vector<Index> broadcast_offsets(Shape shape, const Shape& target, size_t last) {
  require(shape.size() <= target.size(), "an operand has too many axes to be broadcast");
  shape.insert(shape.begin(), target.size() - shape.size(), 1);
  std::vector<Index> offsets{0};
  for (size_t axis = 0; axis + last < target.size(); axis++) {
    require(shape[axis] == 1 || shape[axis] == target[axis], "the operands cannot be broadcast to one shape");
    const Index stride = shape[axis] == 1 ? 0 : product(Shape(shape.begin() + axis + 1, shape.end()));
    for (Index offset : std::exchange(offsets, {}))
      for (Index index = 0; index < target[axis]; index++) offsets.push_back(offset + index * stride);
  }
  return offsets;
}

// A view of a tensor's data. `width` is the size of its last axis, and `rows` the number of elements in the others.
struct Array {
  void* data;
  Shape shape;
  Index size;

  float* floats() const { return static_cast<float*>(data); }
  template <typename Element>
  Element* as() const {
    return static_cast<Element*>(data);
  }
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

// What an op in a graph keeps between its executions.
struct OpState {
  std::vector<std::int64_t> options;
  std::mutex mutex;
  std::shared_ptr<TF_Tensor> source;  // see `Call::derived_from`
  std::shared_ptr<void> derived;
};

// One execution of an op, with access to its inputs and outputs.
// Every op has the attribute `options`, a list of integers.
class Call {
 public:
  struct Failed {};  // thrown once the error has been reported to TensorFlow
  const std::vector<std::int64_t>& options;

  Call(TF_OpKernelContext* context, OpState& state) : options(state.options), context_(context), state_(state) {}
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

  // Returns what `make()` derives from an input, such as a packed weight. It is made again only for another tensor.
  // Holding the tensor keeps TensorFlow from changing it in place, and from using its address for another.
  template <typename Derived, typename Make>
  std::shared_ptr<Derived> derived_from(int index, const Make& make) {
    const Array now = input(index);
    std::lock_guard lock(state_.mutex);
    const TF_Tensor* before = state_.source.get();
    if (!before || TF_TensorData(before) != now.data || shape_of(before) != now.shape) {
      TF_Tensor* tensor = nullptr;
      state_.derived = std::shared_ptr<Derived>(make());
      TF_GetInput(context_, index, &tensor, status_.get());
      state_.source.reset(tensor, TF_DeleteTensor);
    }
    return std::static_pointer_cast<Derived>(state_.derived);
  }

  Array output(int index, const Shape& shape, TF_DataType type = TF_FLOAT) {
    const size_t bytes = product(shape) * TF_DataTypeSize(type);
    return view_of(TF_AllocateOutput(context_, index, type, shape.data(), shape.size(), bytes, status_.get()));
  }

  // Returns an output with the shape of the input `source`, in that input's memory if no other op needs it.
  // Call this before `input(source)`, since a second reference prevents the reuse.
  Array output_reusing(int index, int source) {
    int reused = -1;
    return forward_or_allocate(index, source, input_shape(source), reused);
  }

  // Like `output_reusing`, but the output starts as a copy of the input, and may be longer.
  Array output_from(int index, int source, const Shape& shape = {}) {
    int reused = -1;
    Array result = forward_or_allocate(index, source, shape.empty() ? input_shape(source) : shape, reused);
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
  static Shape shape_of(const TF_Tensor* tensor) {
    Shape shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); axis++) shape[axis] = TF_Dim(tensor, axis);
    return shape;
  }

  Shape input_shape(int index) {
    const Shape shape = input(index).shape;
    TF_DeleteTensor(tensors_.back());
    tensors_.pop_back();
    return shape;
  }

  Array forward_or_allocate(int index, int source, const Shape& shape, int& reused) {
    return view_of(TF_ForwardInputOrAllocateOutput(context_, &source, 1, index, shape.data(), shape.size(), &reused,
                                                   status_.get()));
  }

  // Keeps `tensor` alive until the call ends, and returns a view of it.
  Array view_of(TF_Tensor* tensor) {
    if (TF_GetCode(status_.get()) != TF_OK) {
      TF_OpKernelContext_Failure(context_, status_.get());
      throw Failed{};
    }
    tensors_.push_back(tensor);
    return {TF_TensorData(tensor), shape_of(tensor), TF_TensorElementCount(tensor)};
  }

  TF_OpKernelContext* context_;
  OpState& state_;
  Status status_ = new_status();
  std::vector<TF_Tensor*> tensors_;
};

// Registers an op and its CPU kernel. Inputs and outputs are written "name: type". Python sets the static shapes.
template <void (*compute)(Call&)>
bool define_op(const char* name, std::initializer_list<const char*> inputs,
               std::initializer_list<const char*> outputs) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const char* input : inputs) TF_OpDefinitionBuilderAddInput(op, input);
  for (const char* output : outputs) TF_OpDefinitionBuilderAddOutput(op, output);
  TF_OpDefinitionBuilderAddAttr(op, "options: list(int) = []");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, new_status().get());
  auto create = [](TF_OpKernelConstruction* construction) -> void* {
    std::int32_t count = 0, total = 0;
    TF_OpKernelConstruction_GetAttrSize(construction, "options", &count, &total, new_status().get());
    auto* state = new OpState;
    state->options.resize(std::max(count, 0));
    TF_OpKernelConstruction_GetAttrInt64List(construction, "options", state->options.data(), state->options.size(),
                                             new_status().get());
    return state;
  };
  auto run = [](void* state, TF_OpKernelContext* context) {
    Call call(context, *static_cast<OpState*>(state));
    try {
      compute(call);
    } catch (const std::logic_error& error) {
      call.fail(TF_INVALID_ARGUMENT, error.what());
    } catch (const std::bad_alloc&) {
      call.fail(TF_RESOURCE_EXHAUSTED, "out of memory");
    } catch (const Call::Failed&) {
    }
  };
  auto destroy = [](void* state) { delete static_cast<OpState*>(state); };
  TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, run, destroy), new_status().get());
  return true;
}
