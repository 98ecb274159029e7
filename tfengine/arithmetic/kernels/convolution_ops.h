// The ops of convolution. Inputs and outputs are [batch, any axes, one to three axes of the window, channels].
//
// `extents` is int32 [window axes, 3, batch]: the padding in front, how many inputs are read, and how many outputs are
// needed. Options: whether a ReLU follows, the number of groups, the `Precision`, and the size, stride and dilation for
// each axis.
#pragma once
#include "binding.h"
#include "convolution.h"

namespace {

Convolution make_convolution(const Call& call, const Array& x, const Array& y, const Array& extents) {
  const Index axes = call.options.size() / 3 - 1, outer = Index(x.shape.size()) - 1 - axes, groups = call.options.at(1);
  require(1 <= axes && axes <= 3 && outer >= 1 && y.shape.size() == x.shape.size() &&
              std::equal(x.shape.begin(), x.shape.begin() + outer, y.shape.begin()),
          "the input does not fit the output");
  require(x.width() && y.width() && x.width() % groups == 0 && y.width() % groups == 0,
          "the groups do not divide the channels");
  const Index batch = x.shape[0];
  require(extents.shape == Shape{axes, 3, batch}, "the lengths do not fit the input");
  const Index repeats = product(Shape(x.shape.begin() + 1, x.shape.begin() + outer));
  Sweep sweep{{x.floats(), {1, 1, 1}, x.width()}, {y.floats(), {1, 1, 1}, y.width()}, groups, {}, {}};
  sweep.spans.resize(batch * repeats);
  for (Index axis = 0; axis < axes; axis++) {
    const Index inputs = sweep.source.sizes[axis] = x.shape[outer + axis];
    const Index outputs = sweep.target.sizes[axis] = y.shape[outer + axis];
    sweep.windows[axis] = {call.options.at(3 + 3 * axis), call.options.at(4 + 3 * axis), call.options.at(5 + 3 * axis)};
    for (Index sequence = 0; sequence < batch * repeats; sequence++) {
      const auto* own = static_cast<const std::int32_t*>(extents.data) + axis * 3 * batch + sequence / repeats;
      sweep.spans[sequence][axis] = {std::clamp<Index>(own[2 * batch], 0, outputs), -own[0],
                                     std::clamp<Index>(own[batch], 0, inputs)};
    }
  }
  return Convolution(std::move(sweep), Precision(call.options.at(2)));
}

Shape filter_shape(const Call& call, const Array& x, const Array& y) {
  Shape shape;
  for (size_t at = 3; at < call.options.size(); at += 3) shape.push_back(call.options[at]);
  shape.insert(shape.end(), {x.width() / call.options.at(1), y.width()});
  return shape;
}

// Returns the shape of `like`, with `sizes`, int32 [window axes], and `channels` in place of its own.
Shape with_window_axes(const Array& like, const Array& sizes, Index channels) {
  Shape shape = like.with_width(channels);
  require(sizes.size < Index(shape.size()), "the input has too few axes");
  for (Index axis = 0; axis < sizes.size; axis++)
    shape[shape.size() - 1 - sizes.size + axis] = std::max(static_cast<const std::int32_t*>(sizes.data)[axis], 0);
  return shape;
}

// The bias may be empty.
void convolution(Call& call) {
  const Array x = call.input(0), filter = call.input(1), bias = call.input(2);
  const Array y = call.output(0, with_window_axes(x, call.input(4), filter.width()));
  require(filter.shape == filter_shape(call, x, y), "the input does not fit the filter");
  require(!bias.size || bias.size == y.width(), "the bias does not fit the filter");
  make_convolution(call, x, y, call.input(3))
      .forward(filter.floats(), bias.size ? bias.floats() : nullptr, call.options.at(0));
}

void convolution_input_gradient(Call& call) {
  const Array d_y = call.input(0), filter = call.input(1);
  const Index channels = filter.shape.at(filter.shape.size() - 2) * call.options.at(1);
  const Array d_x = call.output(0, with_window_axes(d_y, call.input(3), channels));
  require(filter.shape == filter_shape(call, d_x, d_y), "the gradient does not fit the filter");
  make_convolution(call, d_x, d_y, call.input(2)).input_gradient(filter.floats());
}

// The first option says whether there is a bias.
void convolution_filter_gradient(Call& call) {
  const Array x = call.input(0), d_y = call.input(1), d_filter = call.output(0, filter_shape(call, x, d_y));
  const Array d_bias = call.output(1, {call.options.at(0) ? d_y.width() : 0});
  make_convolution(call, x, d_y, call.input(2))
      .filter_gradient(d_filter.floats(), d_bias.size ? d_bias.floats() : nullptr);
}

[[maybe_unused]] const bool convolution_ops[] = {
    define_op<convolution>("TfengineConvolution",
                           {"x: float", "filter: float", "bias: float", "extents: int32", "output_sizes: int32"},
                           {"y: float"}),
    define_op<convolution_input_gradient>("TfengineConvolutionInputGradient",
                                          {"d_y: float", "filter: float", "extents: int32", "input_sizes: int32"},
                                          {"d_x: float"}),
    define_op<convolution_filter_gradient>("TfengineConvolutionFilterGradient",
                                           {"x: float", "d_y: float", "extents: int32"},
                                           {"d_filter: float", "d_bias: float"}),
};

}  // namespace
