// The op for a contraction that is a batch of matrix-vector products.
#pragma once
#include "binding.h"
#include "matvec.h"

namespace matvec {
namespace {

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
  if (last.strides[RESULT])
    sum_weighted_rows(vectors, matrices, result.floats(), outer, summed, last.size);
  else
    dot_rows(vectors, matrices, result.floats(), outer, last.size);
}

[[maybe_unused]] const bool ops[] = {
    define_op<multiply>("TfengineMatvec", {"vectors: float", "matrices: float"}, {"result: float"}),
};

}  // namespace
}  // namespace matvec
