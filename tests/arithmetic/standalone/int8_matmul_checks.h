#pragma once
#include "int8_matmul.h"
#include "plain_matmul.h"

// Rounds each block of each row to the 255 levels that its largest magnitude gives.
inline void round_to_int8(const Matrix& x) {
  for (Index row = 0; row < x.rows.size; row++)
    for (Index first = 0; first < x.columns.size; first += int8::BLOCK) {
      const Index end = std::min(first + int8::BLOCK, x.columns.size);
      float most = 0;
      for (Index at = first; at < end; at++) most = std::max(most, std::abs(*x.at(row, at)));
      for (Index at = first; at < end; at++)
        *x.at(row, at) = std::nearbyint(*x.at(row, at) * (127 / most)) * (most / 127);
    }
}

CHECK_RESULT(matmul_in_int8) {
  const Index shapes[][3] = {{1, 1, 1}, {7, 33, 65}, {5, 401, 19}, {29, 128, 35}, {2, 130, 700}};
  for (auto [rows, depth, columns] : shapes)
    for (bool is_extreme : {false, true}) {
      Floats a = random_floats(rows * depth), b = random_floats(depth * columns), bias = random_floats(columns);
      Floats result = unwritten(rows * columns);
      for (Floats* x : {&a, &b})  // products of the largest bytes could overflow 16 bits
        for (float& value : *x) value = is_extreme ? std::copysign(1.f, value) : value;
      const Matrix left = laid_out(a, rows, depth), right = laid_out(b, depth, columns, is_extreme);
      int8::matmul(left, int8::Weights(right), laid_out(result, rows, columns), with_bias(bias, !is_extreme));
      round_to_int8(left);
      round_to_int8(right.transposed());
      expect_close(shape_text({rows, depth, columns}), result, plain_matmul(left, right, bias.data(), !is_extreme),
                   5e-5);
    }
}

CHECK_RESULT(matmul_in_int8_keeps_outliers_in_float) {
  const Index rows = 9, depth = 301, columns = 67;
  for (bool transposed : {false, true}) {
    Floats a = random_floats(rows * depth), b = random_floats(depth * columns), outliers(a.size());
    for (Index row = 0; row < rows; row += 2)
      for (Index inner : {row, row + 1, depth - 1}) {
        a[row * depth + inner] = 0;
        outliers[row * depth + inner] = inner % 2 ? 30 : -40;
      }
    Floats both = a, result = unwritten(rows * columns);
    add_to(both.data(), outliers.data(), both.size());
    const Matrix left = laid_out(a, rows, depth), right = laid_out(b, depth, columns, transposed);
    int8::matmul(laid_out(both, rows, depth), int8::Weights(right), laid_out(result, rows, columns));
    Doubles expected = plain_matmul(laid_out(outliers, rows, depth), right);
    round_to_int8(left);
    round_to_int8(right.transposed());
    const Doubles others = plain_matmul(left, right);
    for (size_t at = 0; at < others.size(); at++) expected[at] += others[at];
    expect_close("the result", result, expected, 5e-5);
  }
}

CHECK_WORK(matmul_in_int8_of_few_rows_fills_the_threads) {
  const Index depth = 512, columns = 8000;
  Floats a(8 * depth), b(depth * columns), result(8 * columns);
  const int8::Weights weights(laid_out(b, depth, columns));
  for (Index rows : {1, 8})
    expect_work_for_all(shape_text({rows, depth, columns}),
                        [&] { int8::matmul(laid_out(a, rows, depth), weights, laid_out(result, rows, columns)); });
}
