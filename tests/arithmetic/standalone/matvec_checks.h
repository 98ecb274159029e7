#pragma once
#include "checks.h"
#include "matvec.h"

CHECK_RESULT(matrix_vector_products) {
  constexpr Index B = 7, T = 19, D = 301;
  const Floats matrices = random_floats(B * T * D), queries = random_floats(B * D), weights = random_floats(B * T);
  Doubles plain_scores(B * T), plain_sums(B * D);
  for (Index at = 0; at < B * T * D; at++) {
    const Index row = at / D, column = row / T * D + at % D;
    plain_scores[row] += double(matrices[at]) * queries[column];
    plain_sums[column] += double(matrices[at]) * weights[row];
  }
  Floats scores = unwritten(B * T), sums = unwritten(B * D);
  matvec::dot_rows(queries.data(), matrices.data(), scores.data(), {{B, {D, T * D, T}}, {T, {0, D, 1}}}, D);
  matvec::sum_weighted_rows(weights.data(), matrices.data(), sums.data(), {{B, {T, T * D, D}}}, {T, {1, D, 0}}, D);
  expect_close("the dot products", scores, plain_scores);
  expect_close("the weighted sums", sums, plain_sums);
}
