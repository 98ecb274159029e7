// A softmax over the first `length` elements of one row.
#pragma once
#include <algorithm>
#include <limits>

#include "level1.h"

inline void masked_softmax_forward(const float* x, float* y, Index length) {
  const float maximum = std::max(level1::largest(x, length), std::numeric_limits<float>::lowest());
  Vector sums{};
  for (Index at = 0, count; (count = length - at) > 0; at += LANES) {
    const Vector powers = lanes_below(count) ? exp(load(x + at, count) - maximum) : Vector{};
    store(y + at, powers, count);
    sums += powers;
  }
  const float sum = sum_of_lanes(sums), factor = sum == 0 ? 0 : 1 / sum;  // it is 0 if all values are -inf
  level1::scale(y, factor, length, y);
}

inline void masked_softmax_backward(const float* y, const float* d_y, float* d_x, Index length) {
  const float mean = level1::dot(y, d_y, length);
  for (Index at = 0, count; (count = length - at) > 0; at += LANES)
    store(d_x + at, load(y + at, count) * (load(d_y + at, count) - mean), count);
}
