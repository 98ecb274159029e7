// A softmax over the start of each row, with zeros in the rest.
#pragma once
#include <limits>

#include "binding.h"
#include "level1.h"

namespace {
namespace masked_softmax {

// Calls `body(offset, length)` for each row of `x`, and clears the row of `result` from that length on.
// `lengths` has the axes of the rows, each of which may have size 1.
template <typename Body>
void for_each_row(const Array& x, const Array& lengths, const Array& result, const Body& body) {
  require(lengths.shape.size() + 1 == x.shape.size(), "the lengths do not fit the input");
  for (size_t axis = 0; axis < lengths.shape.size(); axis++)
    require(lengths.shape[axis] == 1 || lengths.shape[axis] == x.shape[axis], "the lengths do not fit the input");
  const Index width = x.width();
  in_parallel(x.rows(), chunk_size(4 * width), [&](Index first, Index end) {
    for (Index row = first; row < end; row++) {
      Index place = 0, stride = 1, rest = row;
      for (size_t axis = lengths.shape.size(); axis-- > 0; rest /= x.shape[axis], stride *= lengths.shape[axis])
        if (lengths.shape[axis] > 1) place += rest % x.shape[axis] * stride;
      const Index length = std::clamp<Index>(static_cast<const std::int32_t*>(lengths.data)[place], 0, width);
      body(row * width, length);
      std::fill_n(result.floats() + row * width + length, width - length, 0.f);
    }
  });
}

inline void normalize(const float* x, float* y, Index length) {
  Vector lanes{}, highest = broadcast(std::numeric_limits<float>::lowest()), sums{};
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  for (Index at = 0, count; (count = length - at) > 0; at += LANES) {
    const Vector values = lanes < float(count) ? load(x + at, count) : highest;
    highest = values > highest ? values : highest;
  }
  float maximum = highest[0];
  for (int lane = 1; lane < LANES; lane++) maximum = std::max(maximum, float(highest[lane]));
  for (Index at = 0, count; (count = length - at) > 0; at += LANES) {
    const Vector powers = lanes < float(count) ? exp(load(x + at, count) - maximum) : Vector{};
    store(y + at, powers, count);
    sums += powers;
  }
  const float sum = sum_of_lanes(sums), factor = sum == 0 ? 0 : 1 / sum;  // it is 0 if all values are -inf
  for (Index at = 0, count; (count = length - at) > 0; at += LANES) store(y + at, load(y + at, count) * factor, count);
}

void forward(Call& call) {
  const Array x = call.input(0), y = call.output(0, x.shape);
  for_each_row(x, call.input(1), y,
               [&](Index at, Index length) { normalize(x.floats() + at, y.floats() + at, length); });
}

void backward(Call& call) {
  const Array y = call.input(0), d_y = call.input(2), d_x = call.output(0, y.shape);
  require(d_y.shape == y.shape, "the gradient does not fit the output");
  for_each_row(y, call.input(1), d_x, [&](Index first, Index length) {
    const float mean = level1::dot(y.floats() + first, d_y.floats() + first, length);
    for (Index at = first, count; (count = first + length - at) > 0; at += LANES)
      store(d_x.floats() + at, load(y.floats() + at, count) * (load(d_y.floats() + at, count) - mean), count);
  });
}

[[maybe_unused]] const bool ops[] = {
    define_op<forward>("TfengineMaskedSoftmax", {"x: float", "lengths: int32"}, {"y: float"}),
    define_op<backward>("TfengineMaskedSoftmaxGradient", {"y: float", "lengths: int32", "d_y: float"}, {"d_x: float"}),
};

}  // namespace masked_softmax
}  // namespace
