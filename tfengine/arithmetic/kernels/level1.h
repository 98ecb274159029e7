// Operations on single rows of floats, as in level 1 of BLAS.
#pragma once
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

}  // namespace level1
