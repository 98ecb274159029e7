// The ops of the parameter update.
#pragma once
#include "adam.h"
#include "binding.h"

namespace {

// Updates a variable and its two moments in place. `rows` has those of a sparse gradient, or is a scalar.
// `constants` are beta1, beta2, epsilon, the L2 penalty, and the value to clip at.
// Options: Nesterov momentum, whether epsilon follows the bias correction, whether values that are not finite become 0,
// and whether the rows that a sparse gradient lacks move.
void adam(Call& call) {
  const Array variable = call.variable(0), first = call.variable(1), second = call.variable(2);
  const Array gradient = call.input(3), rows = call.input(4), given = call.input(5);
  require(first.shape == variable.shape && second.shape == variable.shape, "the moments do not fit the variable");
  require(given.size == 5, "Adam takes five constants");
  const float *constants = given.floats(), rate = *call.input(6).floats(), number = *call.input(7).floats();
  const float correction = std::sqrt(1 - std::pow(constants[1], number));
  AdamStep step{constants[0], constants[1], call.options.at(1) ? constants[2] * correction : constants[2],
                rate * correction / (1 - std::pow(constants[0], number))};
  step.penalty = constants[3];
  step.clip = constants[4];
  step.scale = *call.input(8).floats();
  step.decay = *call.input(9).floats();
  step.nesterov = call.options.at(0);
  step.zeroes_nonfinite = call.options.at(2);
  const AdamState state{variable.floats(), first.floats(), second.floats()};
  call.output(0, {0});
  if (rows.shape.empty()) {
    require(gradient.size == variable.size, "the gradient does not fit the variable");
    return adam_dense(step, state, gradient.floats(), variable.size);
  }
  const Index height = variable.shape.at(0), width = variable.size / std::max<Index>(height, 1);
  const auto* indices = static_cast<const std::int32_t*>(rows.data);
  require(gradient.size == rows.size * width, "the gradient does not fit the variable");
  require(std::all_of(indices, indices + rows.size, [&](Index row) { return 0 <= row && row < height; }),
          "a row of the gradient lies outside the variable");
  adam_sparse(step, state, height, {gradient.floats(), indices, rows.size, width}, call.options.at(3));
}

void write_gradient_sums(Call& call, const GradientSums& sums) {
  *call.output(0, {}).floats() = sums.values;
  *call.output(1, {}).floats() = sums.squares;
  *call.output(2, {}).floats() = sums.penalized_squares;
}

void gradient_sums(Call& call) {
  const Array gradient = call.input(0);
  write_gradient_sums(call, sum_gradient(gradient.floats(), nullptr, 0, gradient.size));
}

void penalized_gradient_sums(Call& call) {
  const Array gradient = call.input(0), variable = call.input(1);
  require(gradient.size == variable.size, "the gradient does not fit the variable");
  write_gradient_sums(call, sum_gradient(gradient.floats(), variable.floats(), *call.input(2).floats(), gradient.size));
}

[[maybe_unused]] const bool adam_ops[] = {
    define_op<adam>("TfengineAdam",
                    {"variable: resource", "first_moment: resource", "second_moment: resource", "gradient: float",
                     "rows: int32", "constants: float", "rate: float", "number: float", "scale: float", "decay: float"},
                    {"done: float"}),
    define_op<gradient_sums>("TfengineGradientSums", {"gradient: float"},
                             {"values: float", "squares: float", "penalized_squares: float"}),
    define_op<penalized_gradient_sums>("TfenginePenalizedGradientSums",
                                       {"gradient: float", "variable: float", "penalty: float"},
                                       {"values: float", "squares: float", "penalized_squares: float"}),
};

}  // namespace
