#pragma once
#include <numeric>

#include "plain_matmul.h"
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
  past.resize(round_up(steps, LANES), past[0]);
  Floats scratch(past.size()), output = unwritten(value_size);
  attend(query.data(), past.data(), steps, 0, key_size, value_size, 0.5f, scratch.data(), output.data());
  expect_close("the output", output, expected);
}

CHECK_RESULT(log_softmax_of_a_row) {
  for (Index size : {1, 16, 203}) {
    Floats x = random_floats(size, 30);
    Doubles expected = softmax_of(doubles(x));
    for (double& value : expected) value = std::log(value);
    log_softmax_row(size, x.data(), x.data());
    expect_close("the result", x, expected);
  }
}

CHECK_RESULT(largest_of_a_row_with_ties) {
  const Index k = 7;
  for (Index size : {7, 70, 1001}) {
    Floats x = random_floats(size, 100), values = unwritten(k);
    for (float& value : x) value = std::round(value);
    std::vector<std::int32_t> order(size), indices(k);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return x[a] > x[b]; });
    largest_of_row(size, x.data(), k, values.data(), indices.data());
    for (Index at = 0; at < k; at++)
      expect(indices[at] == order[at] && values[at] == x[order[at]], "place " + std::to_string(at) + " is wrong");
  }
}
