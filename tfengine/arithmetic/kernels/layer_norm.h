// Layer normalisation of one row.
#pragma once
#include <cmath>

#include "vectors.h"

// The mean of a row, and 1 / sqrt(variance + epsilon).
struct Moments {
  float mean, inverse_deviation;

  Moments(const float* x, Index width, float epsilon) {
    Vector sums{}, squares{};
    for (Index at = 0; at < width; at += LANES) sums += load(x + at, width - at);
    mean = sum_of_lanes(sums) / width;
    const Vector means = broadcast(mean);
    for (Index at = 0; at < width; at += LANES) {
      Vector centred = load(x + at, width - at) - load(reinterpret_cast<const float*>(&means), width - at);
      squares += centred * centred;
    }
    inverse_deviation = 1 / std::sqrt(sum_of_lanes(squares) / width + epsilon);
  }

  Vector normalize(Vector x) const { return (x - mean) * inverse_deviation; }
};

// Computes y = normalize(x) * scale + bias. All four have `width` floats.
inline void norm_forward(Index width, float epsilon, const float* x, const float* scale, const float* bias, float* y) {
  const Moments moments(x, width, epsilon);
  for (Index at = 0, count; (count = width - at) > 0; at += LANES)
    store(y + at, moments.normalize(load(x + at, count)) * load(scale + at, count) + load(bias + at, count), count);
}

// Writes the gradient of one row to `d_x`, and adds the row's share to `d_scale` and `d_bias`.
inline void norm_backward(Index width, float epsilon, const float* x, const float* scale, const float* d_y, float* d_x,
                          float* d_scale, float* d_bias) {
  const Moments moments(x, width, epsilon);
  Vector sums{}, products{};
  for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
    Vector normal = moments.normalize(load(x + at, count)), d_out = load(d_y + at, count);
    Vector d_normal = d_out * load(scale + at, count);
    sums += d_normal;
    products += d_normal * normal;
    store(d_scale + at, load(d_scale + at, count) + d_out * normal, count);
    store(d_bias + at, load(d_bias + at, count) + d_out, count);
  }
  const float mean = sum_of_lanes(sums) / width, slope = sum_of_lanes(products) / width;
  for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
    Vector d_normal = load(d_y + at, count) * load(scale + at, count), normal = moments.normalize(load(x + at, count));
    store(d_x + at, (d_normal - mean - normal * slope) * moments.inverse_deviation, count);
  }
}
