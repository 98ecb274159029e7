#pragma once
#include "activations.h"
#include "checks.h"

inline double plain_activation(Activation kind, double x) {
  if (kind == Activation::RELU) return std::max(x, 0.);
  if (kind == Activation::GELU) return x * std::erfc(-x / std::sqrt(2)) / 2;
  if (kind == Activation::SWISH) return x * sigmoid_of(x);
  return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

CHECK_RESULT(activations) {
  for (Activation kind : {Activation::RELU, Activation::GELU, Activation::GELU_TANH, Activation::SWISH})
    for (float limit : {4.f, 200.f}) {
      const Floats x = random_floats(301, limit), d_y = random_floats(x.size());
      Floats y = unwritten(x.size()), d_x = y;
      activate(kind, x.size(), x.data(), nullptr, y.data());
      activate(kind, x.size(), x.data(), d_y.data(), d_x.data());
      Doubles values, slopes;
      for (size_t at = 0; at < x.size(); at++) {
        values.push_back(plain_activation(kind, x[at]));
        slopes.push_back((plain_activation(kind, x[at] + 1e-6) - plain_activation(kind, x[at] - 1e-6)) / 2e-6 *
                         d_y[at]);
      }
      expect_close("y of kind " + std::to_string(int(kind)), y, values);
      expect_close("d_x of kind " + std::to_string(int(kind)), d_x, slopes);
    }
}

CHECK_RESULT(gated_linear_unit) {
  const Index width = 37;
  const Floats x = random_floats(2 * width, 5), d_y = random_floats(width);
  auto plain = [&](const Doubles& x) {
    Doubles y(width);
    for (Index at = 0; at < width; at++) y[at] = x[at] * sigmoid_of(x[width + at]);
    return y;
  };
  Floats y = unwritten(width), d_x = unwritten(2 * width);
  glu_forward(width, x.data(), y.data());
  glu_backward(width, x.data(), d_y.data(), d_x.data());
  expect_close("y", y, plain(doubles(x)));
  expect_gradient("d_x", d_x, x, [&](const Doubles& moved) { return dot(plain(moved), d_y); });
}
