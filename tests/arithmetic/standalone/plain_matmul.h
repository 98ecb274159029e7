// The reference for all matmuls, and helpers for their operands.
#pragma once
#include "checks.h"
#include "matmul.h"

// Returns left * right + bias as a dense matrix.
inline Doubles plain_matmul(const Matrix& left, const Matrix& right, const float* bias = nullptr, bool relu = false) {
  Doubles result;
  for (Index row = 0; row < left.rows.size; row++)
    for (Index column = 0; column < right.columns.size; column++) {
      double sum = bias ? bias[column] : 0;
      for (Index inner = 0; inner < right.rows.size; inner++)
        sum += double(*left.at(row, inner)) * *right.at(inner, column);
      result.push_back(relu ? std::max(sum, 0.) : sum);
    }
  return result;
}

inline Matrix laid_out(Floats& values, Index rows, Index columns, bool transposed = false) {
  return transposed ? Matrix::dense(values.data(), columns, rows).transposed()
                    : Matrix::dense(values.data(), rows, columns);
}

inline Epilogue with_bias(const Floats& bias, bool relu = false) {
  Epilogue epilogue;
  epilogue.bias = bias.data();
  epilogue.relu = relu;
  return epilogue;
}
