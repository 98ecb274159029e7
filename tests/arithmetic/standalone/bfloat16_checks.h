#pragma once
#include "matmul.h"
#include "plain_matmul.h"

// Keeps eight significant bits, with ties to even.
inline Floats rounded_to_bfloat16(Floats x) {
  for (float& value : x) {
    int exponent;
    const float fraction = std::frexp(value, &exponent);
    value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
  return x;
}

CHECK_RESULT(matmul_in_bfloat16) {
  const Index shapes[][3] = {{1, 1, 1}, {7, 33, 65}, {5, 401, 19}, {53, 13, 71}};
  for (auto [rows, depth, columns] : shapes)
    for (bool transposed : {false, true}) {
      Floats a = random_floats(rows * depth), b = random_floats(depth * columns), bias = random_floats(columns);
      Floats short_a = rounded_to_bfloat16(a), short_b = rounded_to_bfloat16(b), result = unwritten(rows * columns);
      matmul(laid_out(a, rows, depth, transposed), laid_out(b, depth, columns, transposed),
             laid_out(result, rows, columns), with_bias(bias), SINGLE, Precision::BFLOAT16);
      const Matrix left = laid_out(short_a, rows, depth, transposed),
                   right = laid_out(short_b, depth, columns, transposed);
      expect_close(shape_text({rows, depth, columns}), result, plain_matmul(left, right, bias.data()), 5e-5);
    }
}
