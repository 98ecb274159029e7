#pragma once
#include "matmul_checks.h"
#include "search.h"

CHECK_RESULT(matmul_of_rows_with_repeated_parts) {
  const Index rows = 23, depth = 190, columns = 67, first_part = 70;
  const Floats choices = random_floats(4 * depth), bias = random_floats(columns);
  Floats a, b = random_floats(depth * columns), result = unwritten(rows * columns);
  for (Index row = 0; row < rows; row++)
    for (Index at = 0; at < depth; at++) a.push_back(choices[row % (at < first_part ? 3 : 4) * depth + at]);
  const Matrix left = laid_out(a, rows, depth), right = laid_out(b, depth, columns);
  expect(matmul_deduplicated(left, right, laid_out(result, rows, columns), with_bias(bias, true),
                             {first_part, depth - first_part}),
         "the repeats were not found");
  expect_close("the result", result, plain_matmul(left, right, bias.data(), true), 5e-5);
}

CHECK_RESULT(attention_of_one_query) {
  const Index steps = 19, key_size = 21, value_size = 35, entry_size = key_size + value_size;
  const Floats query = random_floats(key_size), cache = random_floats(steps * entry_size);
  std::vector<const float*> past;
  Doubles scores(steps), expected(value_size);
  for (Index step = 0; step < steps; step++) {
    past.push_back(&cache[step * 7 % steps * entry_size]);
    for (Index at = 0; at < key_size; at++) scores[step] += double(query[at]) * past[step][at] / 2;
  }
  scores = softmax_of(scores);
  for (Index step = 0; step < steps; step++)
    for (Index at = 0; at < value_size; at++) expected[at] += scores[step] * past[step][key_size + at];
  Floats scratch(steps), output = unwritten(value_size);
  attend(query.data(), past, key_size, value_size, 2, scratch, output.data());
  expect_close("the output", output, expected);
}
