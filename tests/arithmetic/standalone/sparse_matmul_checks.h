#pragma once
#include "plain_matmul.h"
#include "sparse_matmul.h"

inline Floats random_after_relu(Index size) {
  Floats values = random_floats(size);
  for (float& value : values) value = std::max(value, 0.f);
  return values;
}

CHECK_RESULT(sparse_matmul_gives_the_numbers_of_the_dense_one) {
  const Index shapes[][3] = {{1, 1, 1}, {7, 33, 131}, {13, 801, 19}, {389, 9, 35}, {3, 70, 317}};
  for (auto [rows, depth, columns] : shapes)
    for (int form = 0; form < 4; form++) {
      Floats a = random_after_relu(rows * depth), b = random_floats(depth * columns), bias = random_floats(columns);
      Floats dense = unwritten(rows * columns), result = dense;
      const Matrix left = laid_out(a, rows, depth, form & 1), right = laid_out(b, depth, columns, form & 2);
      const Epilogue epilogue = form == 3 ? Epilogue{} : with_bias(bias, form == 1);
      matmul(left, right, laid_out(dense, rows, columns), epilogue);
      const Matrix found = laid_out(result, rows, columns, form == 3);
      sparse::matmul(left, right, found, epilogue);
      Floats by_row;
      for (Index at = 0; at < rows * columns; at++) by_row.push_back(*found.at(at / columns, at % columns));
      expect_close(shape_text({rows, depth, columns}) + " in form " + std::to_string(form), by_row, doubles(dense), 0);
    }
}

CHECK_WORK(sparse_matmul_is_chosen_after_a_relu_and_fills_the_threads) {
  const Index rows = 200, depth = 128, columns = 512;
  Floats a = random_after_relu(rows * depth), b = random_floats(depth * columns), result(rows * columns);
  const Matrix left = laid_out(a, rows, depth), right = laid_out(b, depth, columns);
  expect(sparse::is_faster(left, columns) && !sparse::is_faster(right, columns), "the choice is wrong");
  expect_work_for_all("it", [&] { sparse::matmul(left, right, laid_out(result, rows, columns)); });
}
