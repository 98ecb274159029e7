#pragma once
#include "checks.h"
#include "layer_norm.h"

inline Doubles plain_layer_norm(Doubles x, const Doubles& scale, const Floats& bias, double epsilon) {
  double mean = 0, variance = 0;
  for (double value : x) mean += value / x.size();
  for (double value : x) variance += (value - mean) * (value - mean) / x.size();
  for (size_t at = 0; at < x.size(); at++)
    x[at] = (x[at] - mean) / std::sqrt(variance + epsilon) * scale[at] + bias[at];
  return x;
}

CHECK_RESULT(layer_norm_of_a_row) {
  const float epsilon = 1e-3f;
  for (Index width : {1, 3, 16, 77}) {
    Floats x = random_floats(width), scale = random_floats(width), bias = random_floats(width);
    for (float& value : x) value += 3;  // with a mean near 0, the unused lanes could count unnoticed
    Floats d_y = random_floats(width), y = unwritten(width), d_x = y, d_scale(width), d_bias(width);
    norm_forward(width, epsilon, x.data(), scale.data(), bias.data(), y.data());
    norm_backward(width, epsilon, x.data(), scale.data(), d_y.data(), d_x.data(), d_scale.data(), d_bias.data());
    auto plain = [&](const Doubles& x, const Doubles& scale) { return plain_layer_norm(x, scale, bias, epsilon); };
    expect_close("y", y, plain(doubles(x), doubles(scale)));
    expect_gradient("d_x", d_x, x, [&](const Doubles& x) { return dot(plain(x, doubles(scale)), d_y); });
    expect_gradient("d_scale", d_scale, scale,
                    [&](const Doubles& scale) { return dot(plain(doubles(x), scale), d_y); });
    expect_close("d_bias", d_bias, doubles(d_y));
  }
}
