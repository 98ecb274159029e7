// The ops of a softmax over the start of each row, with zeros in the rest.
#pragma once
#include "binding.h"
#include "masked_softmax.h"

namespace {
namespace masked_softmax {

// Calls `body(offset, length)` for each row of `result`, and clears that row from the length on.
// `lengths` is broadcast to the rows.
template <typename Body>
void for_each_row(const Array& result, const Array& lengths, const Body& body) {
  require(!result.shape.empty(), "the input has no axes");
  const std::vector<Index> places = broadcast_offsets(lengths.shape, {result.shape.begin(), result.shape.end() - 1}, 0);
  const Index width = result.width();
  in_parallel(result.rows(), chunk_size(4 * width), [&](Index first, Index end) {
    for (Index row = first; row < end; row++) {
      const Index length = std::clamp<Index>(lengths.as<std::int32_t>()[places[row]], 0, width);
      body(row * width, length);
      std::fill_n(result.floats() + row * width + length, width - length, 0.f);
    }
  });
}

void forward(Call& call) {
  const Array x = call.input(0), y = call.output(0, x.shape);
  for_each_row(y, call.input(1),
               [&](Index at, Index length) { masked_softmax_forward(x.floats() + at, y.floats() + at, length); });
}

void backward(Call& call) {
  const Array y = call.input(0), d_y = call.input(2), d_x = call.output(0, y.shape);
  require(d_y.shape == y.shape, "the gradient does not fit the output");
  for_each_row(d_x, call.input(1), [&](Index at, Index length) {
    masked_softmax_backward(y.floats() + at, d_y.floats() + at, d_x.floats() + at, length);
  });
}

[[maybe_unused]] const bool ops[] = {
    define_op<forward>("TfengineMaskedSoftmax", {"x: float", "lengths: int32"}, {"y: float"}),
    define_op<backward>("TfengineMaskedSoftmaxGradient", {"y: float", "lengths: int32", "d_y: float"}, {"d_x: float"}),
};

}  // namespace masked_softmax
}  // namespace
