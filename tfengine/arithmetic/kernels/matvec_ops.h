// A batch of matrix-vector products over any axes, as in one step of attention. Each matrix is read once, in place.
#pragma once
#include <array>

#include "binding.h"
#include "level1.h"

namespace {
namespace matvec {

enum { VECTOR, MATRIX, RESULT };
using Offsets = std::array<Index, 3>;

// An axis, with its stride in each of the three tensors. A tensor without it has stride 0.
struct Extent {
  Index size = 1;
  Offsets strides{};
};

// Returns the offsets of the position `index`, which counts through all of `axes`.
inline Offsets offsets_of(Index index, const std::vector<Extent>& axes) {
  Offsets offsets{};
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= axis->size, ++axis)
    for (int tensor : {VECTOR, MATRIX, RESULT}) offsets[tensor] += index % axis->size * axis->strides[tensor];
  return offsets;
}

// Multiplies vectors by matrices and sums over the one axis that the result lacks. The matrices' last axis is either
// that axis and dense in the vectors, or dense in the result.
// Options: a number for each axis of the vectors, then of the matrices, then of the result.
void multiply(Call& call) {
  const Array operands[] = {call.input(VECTOR), call.input(MATRIX)};
  const size_t ends[] = {operands[0].shape.size(), operands[0].shape.size() + operands[1].shape.size(),
                         call.options.size()};
  require(ends[0] < ends[1] && ends[1] <= ends[2], "the operands do not fit their axes");
  std::vector<Extent> axes(ends[2]);
  Shape shape;
  for (size_t tensor = 0, first = 0; tensor < 3; first = ends[tensor++]) {
    Index stride = 1;
    for (size_t place = ends[tensor]; place-- > first;) {
      Extent& axis = axes.at(call.options[place]);
      const Index size = tensor == RESULT ? axis.size : operands[tensor].shape[place - first];
      require(!axis.strides[VECTOR] || axis.size == size, "the sources differ in the size of an axis that they share");
      axis.size = size;
      axis.strides[tensor] = stride;
      stride *= std::max<Index>(size, 1);
      if (tensor == RESULT) shape.insert(shape.begin(), size);
    }
  }
  const Array result = call.output(0, shape);
  if (!operands[VECTOR].size || !operands[MATRIX].size) {
    std::fill_n(result.floats(), result.size, 0.f);
    return;
  }
  const Extent& last = axes[call.options[ends[1] - 1]];
  Extent summed;
  for (const Extent& axis : axes)
    if (!axis.strides[RESULT] && axis.size > 1) summed = axis;
  std::vector<Extent> outer;
  for (size_t place = ends[1]; place < ends[2]; place++)
    if (const Extent& axis = axes[call.options[place]]; &axis != &last && axis.size > 1) outer.push_back(axis);
  const float *vectors = operands[VECTOR].floats(), *matrices = operands[MATRIX].floats();

  if (!last.strides[RESULT]) {
    in_parallel(result.size, chunk_size(last.size), [&](Index first, Index end) {
      for (Index index = first; index < end; index++) {
        const Offsets at = offsets_of(index, outer);
        result.floats()[index] = level1::dot(vectors + at[VECTOR], matrices + at[MATRIX], last.size);
      }
    });
    return;
  }
  constexpr Index BLOCK = 256;
  const Index blocks = ceil_div(last.size, BLOCK), work = summed.size * std::min(last.size, BLOCK);
  in_parallel(result.size / last.size * blocks, chunk_size(work), [&](Index first, Index end) {
    for (Index task = first; task < end; task++) {
      const Offsets at = offsets_of(task / blocks, outer);
      const Index column = task % blocks * BLOCK, width = std::min(BLOCK, last.size - column);
      float* sums = result.floats() + at[RESULT] + column;
      std::fill_n(sums, width, 0.f);
      for (Index row = 0; row < summed.size; row++)
        level1::axpy(vectors[at[VECTOR] + row * summed.strides[VECTOR]],
                     matrices + at[MATRIX] + row * summed.strides[MATRIX] + column, sums, width);
    }
  });
}

[[maybe_unused]] const bool ops[] = {
    define_op<multiply>("TfengineMatvec", {"vectors: float", "matrices: float"}, {"result: float"}),
};

}  // namespace matvec
}  // namespace
