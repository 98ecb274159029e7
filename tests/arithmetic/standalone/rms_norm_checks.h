#pragma once
#include "checks.h"
#include "rms_norm.h"

CHECK_RESULT(rms_norm_of_a_row) {
  const float epsilon = 1e-3f;
  auto plain = [&](Doubles x, const Doubles& scale) {
    double mean_square = 0;
    for (double value : x) mean_square += value * value / x.size();
    for (size_t at = 0; at < x.size(); at++) x[at] *= scale[at] / std::sqrt(mean_square + epsilon);
    return x;
  };
  for (Index width : {1, 3, 16, 77}) {
    const Floats x = random_floats(width), scale = random_floats(width), d_y = random_floats(width);
    Floats y = unwritten(width), d_x = y, d_scale(width);
    rms_norm_forward(width, epsilon, x.data(), scale.data(), y.data());
    rms_norm_backward(width, epsilon, x.data(), scale.data(), d_y.data(), d_x.data(), d_scale.data());
    expect_close("y", y, plain(doubles(x), doubles(scale)));
    expect_gradient("d_x", d_x, x, [&](const Doubles& moved) { return dot(plain(moved, doubles(scale)), d_y); });
    expect_gradient("d_scale", d_scale, scale,
                    [&](const Doubles& moved) { return dot(plain(doubles(x), moved), d_y); });
  }
}
