#pragma once
#include "matmul.h"
#include "plain_matmul.h"

CHECK_RESULT(matmul_of_awkward_shapes) {
  const Index shapes[][3] = {{1, 1, 1},     {3, 0, 5},    {1, 130, 531}, {7, 33, 65},
                             {13, 801, 19}, {301, 9, 35}, {53, 61, 131}};
  for (auto [rows, depth, columns] : shapes)
    for (int form = 0; form < 4; form++) {
      Floats a = random_floats(rows * depth), b = random_floats(depth * columns), bias = random_floats(columns);
      Floats result = unwritten(rows * columns);
      const Matrix left = laid_out(a, rows, depth, form & 1), right = laid_out(b, depth, columns, form & 2);
      const Epilogue epilogue = form == 3 ? Epilogue{} : with_bias(bias, form == 1);
      matmul(left, right, laid_out(result, rows, columns), epilogue);
      expect_close(shape_text({rows, depth, columns}) + " in form " + std::to_string(form), result,
                   plain_matmul(left, right, epilogue.bias, form == 1), 5e-5);
    }
}

CHECK_RESULT(matmul_of_a_transposed_operand) {
  const Index shapes[][3] = {{3, 0, 5}, {7, 33, 65}, {2, 401, 300}, {99, 97, 531}};
  for (auto [rows, depth, columns] : shapes) {
    Floats a = random_floats(rows * depth), b = random_floats(depth * columns), result = unwritten(rows * columns);
    const Matrix left = laid_out(a, rows, depth, true), right = laid_out(b, depth, columns);
    matmul_of_transposed(left, right, laid_out(result, rows, columns), Precision::FLOAT32);
    expect_close(shape_text({rows, depth, columns}), result, plain_matmul(left, right), 5e-5);
  }
}

CHECK_RESULT(matmul_of_selected_rows) {
  const Index rows = 40, depth = 37, columns = 21;
  Floats a = random_floats(rows * depth), b = random_floats(depth * columns), result(rows * columns);
  std::vector<Index> from, to;
  Doubles expected = plain_matmul(laid_out(a, rows, depth), laid_out(b, depth, columns));
  for (Index row = 0; row < rows; row++) {
    if (row % 3 == 1) {
      std::fill_n(&a[row * depth], depth, NAN);
      std::fill_n(&expected[row * columns], columns, 0);
    } else {
      from.push_back(row * depth);
      to.push_back(row * columns);
    }
  }
  const Index count = from.size();
  matmul({a.data(), {count, 0, from.data()}, {depth, 1}}, laid_out(b, depth, columns),
         {result.data(), {count, 0, to.data()}, {columns, 1}});
  expect_close("the result", result, expected);
}

CHECK_RESULT(matmul_of_a_row_is_the_same_in_any_batch) {
  const Index rows = 29, depth = 501, columns = 43;
  Floats a = random_floats(rows * depth), b = random_floats(depth * columns), all = unwritten(rows * columns);
  for (Precision precision : {Precision::FLOAT32, Precision::BFLOAT16})
    for (bool transposed : {false, true}) {
      const Matrix right = laid_out(b, depth, columns, transposed);
      matmul(laid_out(a, rows, depth), right, laid_out(all, rows, columns), {}, SINGLE, precision);
      for (Index few : {Index(1), FEW_ROWS - 1, FEW_ROWS + 1}) {
        Floats some = unwritten(few * columns);
        matmul(laid_out(a, few, depth), right, laid_out(some, few, columns), {}, SINGLE, precision);
        expect_close(std::to_string(few) + " rows", some, Doubles(all.begin(), all.begin() + few * columns), 0);
      }
    }
}

CHECK_RESULT(sums_of_rows) {
  const Index rows = 70, columns = 601;
  Floats x = random_floats(rows * columns), ones(rows, 1), sums = unwritten(columns);
  sum_rows(laid_out(x, rows, columns), sums.data());
  expect_close("the sums", sums, plain_matmul(laid_out(ones, 1, rows), laid_out(x, rows, columns)));
}

CHECK_WORK(matmul_of_few_rows_fills_the_threads) {
  const Index depth = 512, columns = 2048;
  Floats a(8 * depth), b(depth * columns), result(8 * columns);
  for (Index rows : {1, 8})
    expect_work_for_all(shape_text({rows, depth, columns}), [&] {
      matmul(laid_out(a, rows, depth), laid_out(b, depth, columns), laid_out(result, rows, columns));
    });
}
