#pragma once
#include "adam.h"
#include "checks.h"

// A variable with its moments, beside the same in double precision.
struct AdamCase {
  Floats variable, first, second;
  Doubles plain_variable, plain_first, plain_second;

  explicit AdamCase(Index size)
      : variable(random_floats(size)), first(random_floats(size)), second(random_floats(size)) {
    for (float& value : second) value = value * value + 0.01f;
    plain_variable = doubles(variable), plain_first = doubles(first), plain_second = doubles(second);
  }

  AdamState state() { return {variable.data(), first.data(), second.data()}; }

  void expect_update(const AdamStep& step, const Doubles& gradient) {
    for (size_t at = 0; at < gradient.size(); at++) {
      double &value = plain_variable[at], &mean = plain_first[at], &square = plain_second[at];
      const double sample = step.scale * std::clamp<double>(gradient[at] + step.penalty * value, -step.clip, step.clip);
      mean = step.beta1 * mean + (1. - step.beta1) * sample;
      square = step.beta2 * square + (1. - step.beta2) * sample * sample;
      const double direction = step.nesterov ? step.beta1 * mean + (1. - step.beta1) * sample : mean;
      value = value * (1. - step.decay) - step.rate * direction / (std::sqrt(square) + step.epsilon);
    }
    expect_close("the variable", variable, plain_variable);
    expect_close("the first moment", first, plain_first);
    expect_close("the second moment", second, plain_second);
  }
};

CHECK_RESULT(adam_with_a_dense_gradient) {
  const AdamStep plain{0.9f, 0.98f, 1e-6f, 0.1f}, full{0.9f, 0.98f, 1e-6f, 0.1f, 0.2f, 0.7f, 0.5f, 0.01f, true};
  for (const AdamStep& step : {plain, full}) {
    AdamCase adam(9001);
    const Floats gradient = random_floats(9001);
    adam_dense(step, adam.state(), gradient.data(), gradient.size());
    adam.expect_update(step, doubles(gradient));
  }
}

CHECK_RESULT(adam_with_a_sparse_gradient) {
  const Index rows = 500, width = 37;
  const std::vector<std::int32_t> read{499, 3, 0, 3, 450};
  const AdamStep step{0.9f, 0.98f, 1e-6f, 0.1f};
  const Floats values = random_floats(read.size() * width);
  Doubles gradient(rows * width);
  for (size_t at = 0; at < values.size(); at++) gradient[read[at / width] * width + at % width] += values[at];
  AdamCase adam(rows * width);
  adam_sparse(step, adam.state(), rows, {values.data(), read.data(), Index(read.size()), width}, true);
  adam.expect_update(step, gradient);
}

CHECK_RESULT(sums_of_a_gradient) {
  const Floats gradient = random_floats(40003), variable = random_floats(40003);
  Doubles expected(3);
  for (size_t at = 0; at < gradient.size(); at++) {
    const double x = gradient[at], penalized = x + 0.5 * variable[at];
    expected[0] += x, expected[1] += x * x, expected[2] += penalized * penalized;
  }
  const GradientSums found = sum_gradient(gradient.data(), variable.data(), 0.5f, gradient.size());
  expect_close("the sums", {float(found.values), float(found.squares), float(found.penalized_squares)}, expected, 1e-4);
}
