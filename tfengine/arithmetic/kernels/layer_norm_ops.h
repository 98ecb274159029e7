// The ops of layer normalisation.
#pragma once
#include "binding.h"
#include "layer_norm.h"
#include "matmul.h"

namespace {

// Normalises each row of `x`, then applies the scale and the bias.
void layer_norm(Call& call) {
  Array x = call.input(0), scale = call.input(1), bias = call.input(2), y = call.output(0, x.shape);
  const Index width = x.width();
  const float epsilon = *call.input(3).floats();
  require(scale.size == width && bias.size == width, "the input does not fit the scale");
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      norm_forward(width, epsilon, x.floats() + at, scale.floats(), bias.floats(), y.floats() + at);
  });
}

void layer_norm_gradient(Call& call) {
  Array x = call.input(0), scale = call.input(1), d_y = call.input(3), d_x = call.output(0, x.shape);
  const Index width = x.width(), chunk = std::max<Index>(chunk_size(width), 32), chunks = ceil_div(x.rows(), chunk);
  const float epsilon = *call.input(2).floats();
  require(d_y.shape == x.shape, "the gradient does not fit the input");
  std::vector<float> d_scales(chunks * width), d_biases(chunks * width);  // added in order afterwards, to be repeatable
  in_parallel(x.rows(), chunk, [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      norm_backward(width, epsilon, x.floats() + at, scale.floats(), d_y.floats() + at, d_x.floats() + at,
                    &d_scales[first / chunk * width], &d_biases[first / chunk * width]);
  });
  sum_rows(Matrix::dense(d_scales.data(), chunks, width), call.output(1, {width}).floats());
  sum_rows(Matrix::dense(d_biases.data(), chunks, width), call.output(2, {width}).floats());
}

[[maybe_unused]] const bool layer_norm_ops[] = {
    define_op<layer_norm>("TfengineLayerNorm", {"x: float", "scale: float", "bias: float", "epsilon: float"},
                          {"y: float"}),
    define_op<layer_norm_gradient>("TfengineLayerNormGradient",
                                   {"x: float", "scale: float", "epsilon: float", "d_y: float"},
                                   {"d_x: float", "d_scale: float", "d_bias: float"}),
};

}  // namespace
