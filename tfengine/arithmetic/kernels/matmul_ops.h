// The ops that multiply by a weight.
#pragma once
#include "int8_matmul.h"
#include "row_mask.h"
#include "search.h"
#include "sparse_matmul.h"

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
  if (precision == Precision::FLOAT32 && sparse::is_faster(left, y.width()))
    return sparse::matmul(left, right, result, epilogue);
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
  const Matrix result = Matrix::dense(d_weights.floats(), left.columns.size, right.columns.size);
  const Precision precision = Precision(call.options.at(2));
  if (precision == Precision::FLOAT32 && sparse::is_faster(left.transposed(), right.columns.size))
    sparse::matmul(left.transposed(), right, result);
  else if (precision == Precision::FLOAT32 && sparse::is_faster(right.transposed(), left.columns.size))
    sparse::matmul(right.transposed(), left, result.transposed());
  else
    matmul_of_transposed(left.transposed(), right, result, precision);
}

[[maybe_unused]] const bool matmul_ops[] = {
    define_op<project>("TfengineMatmul", {"x: float", "weights: float", "bias: float", "mask: bool"}, {"y: float"}),
    define_op<weight_gradient>("TfengineWeightGradient", {"x: float", "d_y: float", "mask: bool"},
                               {"d_weights: float", "d_bias: float"}),
};

}  // namespace
