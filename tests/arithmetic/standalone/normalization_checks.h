#pragma once
#include "checks.h"
#include "normalization.h"

CHECK_RESULT(moments_and_normalization_of_columns) {
  constexpr Index MATRICES = 2, ROWS = 131, WIDTH = 77, SIZE = MATRICES * ROWS * WIDTH;
  bool mask[MATRICES * ROWS];
  for (bool& mark : mask) mark = random_bits() % 1000 < 800;
  Floats x = random_floats(SIZE), y = unwritten(SIZE), d_x = y;
  for (float& value : x) value += 5;
  const Floats factor = random_floats(MATRICES * WIDTH), shift = random_floats(factor.size()),
               d_y = random_floats(SIZE);
  Floats means = unwritten(factor.size()), variances = means, counts = means, d_factor = means, d_shift = means;
  column_moments({MATRICES, ROWS, WIDTH, mask}, x.data(), means.data(), variances.data(), counts.data());
  normalize_columns({MATRICES, ROWS, WIDTH, mask}, x.data(), means.data(), factor.data(), shift.data(), y.data());
  normalize_columns_backward({MATRICES, ROWS, WIDTH}, x.data(), means.data(), factor.data(), d_y.data(), d_x.data(),
                             d_factor.data(), d_shift.data());

  Doubles plain_counts(factor.size()), plain_means = plain_counts, plain_variances = plain_counts;
  Doubles plain_d_factor = plain_counts, plain_d_shift = plain_counts, plain_y, plain_d_x;
  for (Index at = 0; at < SIZE; at++) {
    const Index own = at / (ROWS * WIDTH) * WIDTH + at % WIDTH;
    const double weight = mask[at / WIDTH], centred = double(x[at]) - means[own];
    plain_counts[own] += weight;
    plain_means[own] += weight * x[at] / counts[own];
    plain_variances[own] += weight * centred * centred / counts[own];
    plain_y.push_back(weight * (centred * factor[own] + shift[own]));
    plain_d_x.push_back(double(d_y[at]) * factor[own]);
    plain_d_factor[own] += d_y[at] * centred;
    plain_d_shift[own] += d_y[at];
  }
  expect_close("the counts", counts, plain_counts);
  expect_close("the means", means, plain_means);
  expect_close("the variances", variances, plain_variances);
  expect_close("y", y, plain_y);
  expect_close("d_x", d_x, plain_d_x);
  expect_close("d_factor", d_factor, plain_d_factor);
  expect_close("d_shift", d_shift, plain_d_shift);
}
