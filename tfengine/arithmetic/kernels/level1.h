// Operations on single rows of floats, as in level 1 of BLAS.
#pragma once
#include <limits>

#include "vectors.h"

namespace level1 {

INLINE float dot(const float* left, const float* right, Index size) {
  Vector sums[4] = {};  // several sums hide the latency of the FMA
  Index at = 0;
  for (; at + 4 * LANES <= size; at += 4 * LANES)
#pragma GCC unroll 4
    for (int part = 0; part < 4; part++)
      sums[part] = multiply_add(load(left + at + part * LANES), load(right + at + part * LANES), sums[part]);
  for (; at < size; at += LANES)
    sums[0] = multiply_add(load(left + at, size - at), load(right + at, size - at), sums[0]);
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Adds `factor * values` to `sums`.
INLINE void axpy(float factor, const float* values, float* sums, Index size) {
  const Vector factors = broadcast(factor);
  Index at = 0;
  for (; at + LANES <= size; at += LANES) store(sums + at, multiply_add(factors, load(values + at), load(sums + at)));
  if (const Index rest = size - at)
    store(sums + at, multiply_add(factors, load(values + at, rest), load(sums + at, rest)), rest);
}

// Writes x * factor for `size` floats. `to` may be `from`.
INLINE void scale(const float* from, float factor, Index size, float* to) {
  for (Index at = 0, count; (count = size - at) > 0; at += LANES)
    store(to + at, load(from + at, count) * factor, count);
}

// Returns the largest of `size` floats, or minus infinity if there is none. NaN is passed over.
INLINE float largest(const float* x, Index size) {
  Vector maxima = broadcast(-std::numeric_limits<float>::infinity());
  Index at = 0;
  for (; at + LANES <= size; at += LANES) maxima = larger(load(x + at), maxima);
  return largest_lane(larger(lanes_below(size - at) ? load(x + at, size - at) : maxima, maxima));
}

}  // namespace level1
