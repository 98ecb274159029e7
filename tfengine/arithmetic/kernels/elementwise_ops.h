// The element-wise ops: activations, and dropout with a residual sum.
#pragma once
#include "activations.h"
#include "binding.h"
#include "matrix.h"
#include "noise.h"

namespace {

// Options: the `Activation`.
void activation(Call& call) {
  const Array y = call.output_reusing(0, 0), x = call.input(0);
  activate(Activation(call.options.at(0)), x.size, x.floats(), nullptr, y.floats());
}

void activation_gradient(Call& call) {
  const Array d_x = call.output_reusing(0, 1), x = call.input(0), d_y = call.input(1);
  require(d_y.shape == x.shape, "the gradient does not fit the input");
  activate(Activation(call.options.at(0)), x.size, x.floats(), d_y.floats(), d_x.floats());
}

void glu(Call& call) {
  const Array x = call.input(0), y = call.output(0, x.with_width(x.width() / 2));
  const Index width = y.width();
  require(x.width() == 2 * width, "the input has an odd number of features");
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      glu_forward(width, x.floats() + 2 * at, y.floats() + at);
  });
}

void glu_gradient(Call& call) {
  const Array d_x = call.output_reusing(0, 0), x = call.input(0), d_y = call.input(1);
  const Index width = d_y.width();
  require(x.shape == d_y.with_width(2 * width), "the gradient does not fit the input");
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      glu_backward(width, x.floats() + 2 * at, d_y.floats() + at, d_x.floats() + 2 * at);
  });
}

// Computes x * factors + residual, where the factors have the shape `noise_shape`, and are broadcast along other axes
// than the last. It is its own gradient. Options: whether there is a residual.
void dropout(Call& call) {
  const Array y = call.output_reusing(0, 0), x = call.input(0), seed = call.input(1), given = call.input(3);
  const Array residual = call.input(4);
  const bool has_residual = call.options.at(0);
  const Shape noise_shape(given.as<std::int32_t>(), given.as<std::int32_t>() + given.size);
  require(seed.size == 2 && !noise_shape.empty() && noise_shape.back() == x.width(),
          "the noise does not fit the input");
  require(!has_residual || residual.shape == x.shape, "the sources differ in their shapes");
  const DropoutMask mask(seed.as<std::int64_t>(), *call.input(2).floats());
  auto apply = [&](Index first, Index size, const float* factors) {
    const float *from = x.floats() + first, *added = has_residual ? residual.floats() + first : nullptr;
    float* to = y.floats() + first;
    for (Index at = 0, count; (count = size - at) > 0; at += LANES) {
      const Vector sum = added ? load(added + at, count) : Vector{};
      store(to + at, multiply_add(load(from + at, count), load(factors + at, count), sum), count);
    }
  };
  if (noise_shape == x.shape) {
    in_parallel(x.size, chunk_size(2), [&](Index first, Index end) {
      constexpr Index PIECE = 256;
      float scratch[PIECE + DropoutMask::SLACK];
      for (Index at = first, count; (count = std::min(PIECE, end - at)) > 0; at += PIECE)
        apply(at, count, mask.factors(at, count, scratch));
    });
    return;
  }
  const std::vector<Index> starts = broadcast_offsets(noise_shape, x.shape, 1);
  const Index width = x.width(), size = product(noise_shape);
  const Buffer scratch(size + DropoutMask::SLACK);
  const float* factors = mask.factors(0, size, scratch.data());
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index row = first; row < end; row++) apply(row * width, width, factors + starts[row]);
  });
}

[[maybe_unused]] const bool elementwise_ops[] = {
    define_op<activation>("TfengineActivation", {"x: float"}, {"y: float"}),
    define_op<activation_gradient>("TfengineActivationGradient", {"x: float", "d_y: float"}, {"d_x: float"}),
    define_op<glu>("TfengineGlu", {"x: float"}, {"y: float"}),
    define_op<glu_gradient>("TfengineGluGradient", {"x: float", "d_y: float"}, {"d_x: float"}),
    define_op<dropout>("TfengineDropout",
                       {"x: float", "seed: int64", "rate: float", "noise_shape: int32", "residual: float"},
                       {"y: float"}),
};

}  // namespace
