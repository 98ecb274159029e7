#pragma once
#include "checks.h"
#include "lstm.h"

// An LSTM's inputs, and its results after `forward` and `backward`. Arrays are [time, sequence, ...].
struct LstmCase {
  std::vector<std::int32_t> lengths;
  Index width;
  bool reverse;
  Index sequences = lengths.size(), frames = *std::max_element(lengths.begin(), lengths.end());
  Index size = frames * sequences * width;
  Floats projected = random_floats(4 * size), weights = random_floats(4 * width * width, 2 / std::sqrt(width));
  Floats d_outputs = random_floats(size), gates = projected, cells = unwritten(size), outputs = unwritten(size);
  Floats d_weights = unwritten(weights.size());

  Recurrence recurrence() const { return {lengths.data(), sequences, frames, width, reverse}; }
  void forward() { recurrence().forward(weights.data(), gates.data(), cells.data(), outputs.data()); }
  void backward() {
    Floats scratch = d_outputs;
    recurrence().backward(weights.data(), gates.data(), cells.data(), outputs.data(), scratch.data(), d_weights.data());
  }

  Doubles plain(const Doubles& projected, const Doubles& weights) const {
    Doubles result(size);
    for (Index sequence = 0; sequence < sequences; sequence++) {
      Doubles output(width), cell(width);
      for (Index step = 0; step < lengths[sequence]; step++) {
        const Index at = ((reverse ? lengths[sequence] - 1 - step : step) * sequences + sequence) * width;
        Doubles sums(projected.begin() + 4 * at, projected.begin() + 4 * (at + width));
        for (Index unit = 0; unit < width && step > 0; unit++)
          for (Index gate = 0; gate < 4 * width; gate++) sums[gate] += output[unit] * weights[4 * width * unit + gate];
        for (Index unit = 0; unit < width; unit++) {
          auto gate = [&](int block) { return sigmoid_of(sums[block * width + unit]); };
          cell[unit] = std::tanh(sums[unit]) * gate(1) + cell[unit] * gate(2);
          result[at + unit] = output[unit] = std::tanh(cell[unit]) * gate(3);
        }
      }
    }
    return result;
  }
};

CHECK_RESULT(lstm_of_ragged_sequences) {
  std::vector<std::int32_t> many(83);
  for (std::int32_t& length : many) length = random_bits() % 5;
  for (LstmCase lstm : {LstmCase{{4}, 3, false}, LstmCase{{2, 0, 4, 1, 3}, 101, true}, LstmCase{many, 9, false}}) {
    const std::string shape = " of " + shape_text({lstm.sequences, lstm.width});
    const Doubles projected = doubles(lstm.projected), weights = doubles(lstm.weights);
    lstm.forward();
    expect_close("outputs" + shape, lstm.outputs, lstm.plain(projected, weights));
    lstm.backward();
    expect_gradient("d_projected" + shape, lstm.gates, lstm.projected,
                    [&](const Doubles& moved) { return dot(lstm.plain(moved, weights), lstm.d_outputs); });
    expect_gradient("d_weights" + shape, lstm.d_weights, lstm.weights,
                    [&](const Doubles& moved) { return dot(lstm.plain(projected, moved), lstm.d_outputs); });
  }
}

// Packing the weights and computing their gradient are fewer tasks at this size, so the count is that of a step.
CHECK_WORK(lstm_of_six_sequences_fills_the_threads) {
  LstmCase lstm{std::vector<std::int32_t>(6, 2), std::max(256, MANY_THREADS * LANES), false};
  expect_work_for_all("the forward pass", [&] { lstm.forward(); });
  expect_work_for_all("the backward pass", [&] { lstm.backward(); });
}
