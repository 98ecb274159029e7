// Normalisation of one row by its root mean square.
#pragma once
#include <cmath>

#include "vectors.h"

// Returns 1 / sqrt(mean square + epsilon).
inline float inverse_rms(Index width, float epsilon, const float* x) {
  Vector squares{};
  for (Index at = 0; at < width; at += LANES) {
    const Vector value = load(x + at, width - at);
    squares = multiply_add(value, value, squares);
  }
  return 1 / std::sqrt(sum_of_lanes(squares) / width + epsilon);
}

// Computes y = x * inverse_rms(x) * scale. All three have `width` floats.
inline void rms_norm_forward(Index width, float epsilon, const float* x, const float* scale, float* y) {
  const float factor = inverse_rms(width, epsilon, x);
  for (Index at = 0, count; (count = width - at) > 0; at += LANES)
    store(y + at, load(x + at, count) * factor * load(scale + at, count), count);
}

// Writes the gradient of one row to `d_x`, and adds the row's share to `d_scale`.
inline void rms_norm_backward(Index width, float epsilon, const float* x, const float* scale, const float* d_y,
                              float* d_x, float* d_scale) {
  const float factor = inverse_rms(width, epsilon, x);
  Vector products{};
  for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
    const Vector share = load(d_y + at, count) * (load(x + at, count) * factor);
    products += share * load(scale + at, count);
    store(d_scale + at, load(d_scale + at, count) + share, count);
  }
  const float slope = sum_of_lanes(products) / width * factor;
  for (Index at = 0, count; (count = width - at) > 0; at += LANES)
    store(d_x + at, (load(d_y + at, count) * load(scale + at, count) - load(x + at, count) * slope) * factor, count);
}
