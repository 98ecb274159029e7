// The ops that multiply two tensors and sum over the axes that the result lacks.
// Options: a number for each axis of the left operand, then of the right one, then of the result.
#pragma once
#include "binding.h"
#include "matvec.h"

namespace {

// Returns the axes of a contraction, by their numbers in the options, and the shape of its result.
std::pair<std::vector<SharedAxis>, Shape> read_axes(const Call& call, const Array& left, const Array& right) {
  const size_t ends[] = {left.shape.size(), left.shape.size() + right.shape.size(), call.options.size()};
  require(ends[1] <= ends[2], "the operands have too many axes");
  std::vector<SharedAxis> axes(ends[2]);
  Shape shape;
  for (size_t tensor = 0, first = 0; tensor < 3; first = ends[tensor++]) {
    Index stride = 1;
    for (size_t place = ends[tensor]; place-- > first;) {
      SharedAxis& axis = axes.at(call.options[place]);
      const Index size = tensor < 2 ? (tensor ? right : left).shape[place - first] : axis.size;
      require(!axis.strides[0] || axis.size == size, "the sources differ in the size of an axis that they share");
      axis.size = size;
      axis.strides[tensor] = stride;
      stride *= std::max<Index>(size, 1);
      if (tensor == 2) shape.insert(shape.begin(), size);
    }
  }
  return {axes, shape};
}

void contraction(Call& call) {
  const Array left = call.input(0), right = call.input(1);
  const auto [axes, shape] = read_axes(call, left, right);
  const Array result = call.output(0, shape);
  if (left.size && right.size)
    contract(left.floats(), right.floats(), result.floats(), axes);
  else
    std::fill_n(result.floats(), result.size, 0.f);
}

// Multiplies vectors by matrices, and sums over one axis. The matrices' last axis is either that axis and dense in the
// vectors, or dense in the result.
void matrix_vector_products(Call& call) {
  const Array vectors = call.input(0), matrices = call.input(1);
  require(!matrices.shape.empty(), "the matrices have no axes");
  const auto [axes, shape] = read_axes(call, vectors, matrices);
  const Array result = call.output(0, shape);
  if (!vectors.size || !matrices.size) {
    std::fill_n(result.floats(), result.size, 0.f);
    return;
  }
  const auto of_result = call.options.end() - shape.size();
  const SharedAxis& last = axes[of_result[-1]];
  SharedAxis summed;
  for (const SharedAxis& axis : axes)
    if (!axis.strides[matvec::RESULT] && axis.size > 1) summed = axis;
  std::vector<SharedAxis> outer;
  for (auto number = of_result; number != call.options.end(); ++number)
    if (const SharedAxis& axis = axes[*number]; &axis != &last && axis.size > 1) outer.push_back(axis);
  if (last.strides[matvec::RESULT])
    matvec::sum_weighted_rows(vectors.floats(), matrices.floats(), result.floats(), outer, summed, last.size);
  else
    matvec::dot_rows(vectors.floats(), matrices.floats(), result.floats(), outer, last.size);
}

[[maybe_unused]] const bool contraction_ops[] = {
    define_op<contraction>("TfengineContraction", {"left: float", "right: float"}, {"result: float"}),
    define_op<matrix_vector_products>("TfengineMatvec", {"vectors: float", "matrices: float"}, {"result: float"}),
};

}  // namespace
