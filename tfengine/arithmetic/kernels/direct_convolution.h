// The product of convolutions that do not suit a matmul: depthwise ones, and those whose windows hold few numbers.
#pragma once
#include "matrix.h"

// Vectors of channels, each dense, at the offsets of an axis.
struct ChannelRows {
  float* data;
  Axis rows;
};

constexpr int DIRECT_ROWS = 8;  // as many sums as hide the latency of an FMA

// For each of the first `channels`, multiplies that channel's matrix in `left` by its vector in `right`, on one thread.
// If it is `DEPTHWISE`, each element of `left` is the first of dense channels. Otherwise all channels share one matrix.
template <bool DEPTHWISE>
void multiply_channels(const Matrix& left, const ChannelRows& right, const ChannelRows& result, Index channels,
                       const float* bias, bool has_relu) {
  for (Index first = 0; first < left.rows.size; first += DIRECT_ROWS) {
    const float* sources[DIRECT_ROWS];
    float* targets[DIRECT_ROWS];
    for (int row = 0; row < DIRECT_ROWS; row++) {
      const Index at = std::min(first + row, left.rows.size - 1);  // a tile that is not full repeats its last row
      sources[row] = left.data + left.rows.at(at);
      targets[row] = result.data + result.rows.at(at);
    }
    auto multiply = [&](Index channel, Index count) __attribute__((always_inline)) {
      Vector sums[DIRECT_ROWS] = {};
      for (Index inner = 0; inner < left.columns.size; inner++) {
        const Vector factor = load(right.data + right.rows.at(inner) + channel, count);
        const Index at = left.columns.at(inner);
#pragma GCC unroll 8
        for (int row = 0; row < DIRECT_ROWS; row++) {
          const Vector value = DEPTHWISE ? load(sources[row] + at + channel, count) : broadcast(sources[row][at]);
          sums[row] = multiply_add(value, factor, sums[row]);
        }
      }
      const Vector added = bias ? load(bias + channel, count) : Vector{};
#pragma GCC unroll 8
      for (int row = 0; row < DIRECT_ROWS; row++) {
        const Vector sum = sums[row] + added;
        store(targets[row] + channel, has_relu ? relu(sum) : sum, count);
      }
    };
    Index channel = 0;
    for (; channel + LANES <= channels; channel += LANES) multiply(channel, LANES);
    if (channel < channels) multiply(channel, channels - channel);
  }
}
