// The ops that multiply matrices.
#pragma once
#include "contraction.h"
#include "int8_matmul.h"
#include "row_mask.h"
#include "search.h"

namespace {

constexpr int INT8 = 2;

// Computes y = x * weights + bias on the rows of the mask, and zeros in the others.
// Options: whether the weights are transposed, whether a ReLU follows, the `Precision` or INT8 and, in a search, the
// sizes of the input's parts. The bias may be empty.
void project(Call& call) {
  Array x = call.input(0), weights = call.input(1), bias = call.input(2);
  Matrix right = Matrix::dense(weights.floats(), weights.rows(), weights.width());
  if (call.options.at(0)) right = right.transposed();
  require(x.width() == right.rows.size, "the input does not fit the weights");
  require(!bias.size || bias.size == right.columns.size, "the bias does not fit the weights");
  RowMask rows(call.input(3), x.rows());
  Array y = call.output(0, x.with_width(right.columns.size));
  rows.zero_other_rows(y);
  const Matrix left = rows.select(x), result = rows.select(y);
  const Epilogue epilogue{bias.size ? bias.floats() : nullptr, bool(call.options.at(1))};
  if (call.options.at(2) == INT8)
    return int8::matmul(left, *call.derived_from<int8::Weights>(1, [&] { return new int8::Weights(right); }), result,
                        epilogue);
  const Precision precision = Precision(call.options.at(2));
  const std::vector<Index> parts(call.options.begin() + 3, call.options.end());
  const bool is_wide = y.width() >= 256;  // or else comparing rows takes as long as multiplying them
  if (!parts.empty() && is_wide && matmul_deduplicated(left, right, result, epilogue, parts, precision)) return;
  matmul(left, right, result, epilogue, SINGLE, precision);
}

// Computes the gradients of the weights and the bias of `project`.
// Options: whether the weights are transposed, whether there is a bias, and the `Precision`.
void weight_gradient(Call& call) {
  Array x = call.input(0), d_y = call.input(1);
  require(x.rows() == d_y.rows(), "the gradient does not fit the input");
  RowMask rows(call.input(2), x.rows());
  Matrix left = rows.select(x), right = rows.select(d_y);
  Array d_bias = call.output(1, {call.options.at(1) ? d_y.width() : 0});
  if (d_bias.size) sum_rows(right, d_bias.floats());
  if (call.options.at(0)) std::swap(left, right);
  Array d_weights = call.output(0, {left.columns.size, right.columns.size});
  matmul(left.transposed(), right, Matrix::dense(d_weights.floats(), left.columns.size, right.columns.size), {}, SINGLE,
         Precision(call.options.at(2)));
}

// Multiplies two tensors and sums over the axes that the result lacks.
// Options: a number for each axis of the left operand, then of the right one, then of the result.
void contraction(Call& call) {
  Array operands[] = {call.input(0), call.input(1)};
  const size_t ends[] = {operands[0].shape.size(), operands[0].shape.size() + operands[1].shape.size(),
                         call.options.size()};
  require(ends[1] <= ends[2], "the operands have too many axes");
  std::vector<SharedAxis> axes(ends[2]);
  Shape shape;
  for (size_t tensor = 0, first = 0; tensor < 3; first = ends[tensor++]) {
    Index stride = 1;
    for (size_t place = ends[tensor]; place-- > first;) {
      SharedAxis& axis = axes.at(call.options[place]);
      Index size = tensor < 2 ? operands[tensor].shape[place - first] : axis.size;
      require(!axis.strides[0] || axis.size == size, "the sources differ in the size of an axis that they share");
      axis.size = size;
      axis.strides[tensor] = stride;
      stride *= std::max<Index>(size, 1);
      if (tensor == 2) shape.insert(shape.begin(), size);
    }
  }
  Array result = call.output(0, shape);
  if (operands[0].size && operands[1].size)
    contract(operands[0].floats(), operands[1].floats(), result.floats(), axes);
  else
    std::fill_n(result.floats(), result.size, 0.f);
}

[[maybe_unused]] const bool matmul_ops[] = {
    define_op<project>("TfengineMatmul", {"x: float", "weights: float", "bias: float", "mask: bool"}, {"y: float"}),
    define_op<weight_gradient>("TfengineWeightGradient", {"x: float", "d_y: float", "mask: bool"},
                               {"d_weights: float", "d_bias: float"}),
    define_op<contraction>("TfengineContraction", {"left: float", "right: float"}, {"result: float"}),
};

}  // namespace
