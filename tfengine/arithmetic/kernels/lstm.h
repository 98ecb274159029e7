// The LSTM. A row of `gates` has four blocks: candidate, input gate, forget gate, output gate.
#pragma once
#include <numeric>

#include "matmul.h"

// Computes one step of one sequence. Replaces the pre-activations in `gates`, [4 * width], by the activations.
inline void cell_forward(Index width, float* gates, const float* previous_cell, float* cell, float* output) {
  // Short loops let the processor overlap their iterations.
  for (Index at = 0, count; (count = width - at) > 0; at += LANES)
    store(gates + at, tanh(load(gates + at, count)), count);
  for (Index at = width, count; (count = 4 * width - at) > 0; at += LANES)
    store(gates + at, sigmoid(load(gates + at, count)), count);
  for (Index unit = 0, count; (count = width - unit) > 0; unit += LANES) {
    auto gate = [&](int block) { return load(gates + block * width + unit, count); };
    Vector now = gate(0) * gate(1) + load(previous_cell + unit, count) * gate(2);
    store(cell + unit, now, count);
    store(output + unit, tanh(now) * gate(3), count);
  }
}

// Computes the gradients of one step, and replaces `d_cell` by that of the previous step. `d_gates` may be `gates`.
inline void cell_backward(Index width, const float* gates, const float* previous_cell, const float* cell,
                          const float* d_output, float* d_cell, float* d_gates) {
  for (Index unit = 0; unit < width; unit += LANES) {
    const Index count = width - unit;
    auto read = [&](const float* row, int block = 0) { return load(row + block * width + unit, count); };
    Vector candidate = read(gates), input = read(gates, 1), forget = read(gates, 2), output = read(gates, 3);
    Vector tanh_cell = tanh(read(cell)), d_out = read(d_output);
    Vector d_now = read(d_cell) + d_out * output * (1.f - tanh_cell * tanh_cell);
    store(d_gates + unit, d_now * input * (1.f - candidate * candidate), count);
    store(d_gates + width + unit, d_now * candidate * input * (1.f - input), count);
    store(d_gates + 2 * width + unit, d_now * read(previous_cell) * forget * (1.f - forget), count);
    store(d_gates + 3 * width + unit, d_out * tanh_cell * output * (1.f - output), count);
    store(d_cell + unit, d_now * forget, count);
  }
}

// Runs an LSTM over whole sequences, [time, sequence, ...]. Padding is skipped, and set to zero.
// Each thread takes a group of sequences through all steps, so none waits for another.
class Recurrence {
 public:
  Recurrence(const std::int32_t* lengths, Index sequences, Index frames, Index width, bool reverse)
      : lengths_(lengths), sequences_(sequences), frames_(frames), width_(width), reverse_(reverse), zeros_(width) {
    std::vector<Index> order(sequences);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });
    const Index threads = Threads::shared().count();
    groups_.resize(std::min(ceil_div(sequences, GROUP * threads) * threads, ceil_div(sequences, TILE_ROWS)));
    for (Index rank = 0; rank < sequences; rank++) groups_[rank % groups_.size()].push_back(order[rank]);
  }

  // Fills `cells` and `outputs`. `gates` holds the projected inputs, and is overwritten with the activations.
  void forward(float* weights, float* gates, float* cells, float* outputs) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_));
    Threads::shared().run(groups_.size(), [&](Index index) {
      const Group& group = groups_[index];
      float *before[GROUP], *sums[GROUP];
      for (Index step = 0, members; (members = count_running(group, step)) > 0; step++) {
        for (Index member = 0; member < members && step > 0; member++) {
          before[member] = outputs + at(group[member], step - 1);
          sums[member] = gates + 4 * at(group[member], step);
        }
        if (step > 0) packed.matmul(members, before, sums, {nullptr, false, true}, step % 2 == 1);
        for (Index member = 0; member < members; member++) {
          Index now = at(group[member], step);
          cell_forward(width_, gates + 4 * now, previous_cell(cells, group[member], step), cells + now, outputs + now);
        }
      }
      clear_padding(group, outputs, width_);
    });
  }

  // Fills `d_weights`, and overwrites `gates` with the gradient of the projected inputs. `d_outputs` is scratch space.
  void backward(float* weights, float* gates, const float* cells, float* outputs, float* d_outputs,
                float* d_weights) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_).transposed());
    Threads::shared().run(groups_.size(), [&](Index index) {
      const Group& group = groups_[index];
      std::vector<float> d_cells(group.size() * width_);
      float *d_gates[GROUP], *d_before[GROUP];
      for (Index step = lengths_[group[0]] - 1; step >= 0; step--) {
        const Index members = count_running(group, step);
        for (Index member = 0; member < members; member++) {
          Index now = at(group[member], step);
          d_gates[member] = gates + 4 * now;
          cell_backward(width_, d_gates[member], previous_cell(cells, group[member], step), cells + now,
                        d_outputs + now, &d_cells[member * width_], d_gates[member]);
          if (step > 0) d_before[member] = d_outputs + at(group[member], step - 1);
        }
        if (step > 0) packed.matmul(members, d_gates, d_before, {nullptr, false, true}, step % 2 == 1);
      }
      clear_padding(group, gates, 4 * width_);
    });
    std::vector<Index> earlier, later;
    for (Index step = 1; step < frames_; step++)
      for (Index sequence = 0; sequence < sequences_; sequence++)
        if (step < lengths_[sequence]) {
          earlier.push_back(at(sequence, step - 1));
          later.push_back(4 * at(sequence, step));
        }
    const Index pairs = earlier.size();
    matmul({outputs, {width_, 1}, {pairs, 0, earlier.data()}}, {gates, {pairs, 0, later.data()}, {4 * width_, 1}},
           Matrix::dense(d_weights, width_, 4 * width_));
  }

 private:
  using Group = std::vector<Index>;   // the sequences of one task, the longest first
  static constexpr Index GROUP = 72;  // the most sequences in a group

  // Returns the offset of a sequence's step in an array with `width_` floats a frame.
  Index at(Index sequence, Index step) const {
    return ((reverse_ ? lengths_[sequence] - 1 - step : step) * sequences_ + sequence) * width_;
  }
  Index count_running(const Group& group, Index step) const {
    return std::count_if(group.begin(), group.end(), [&](Index sequence) { return step < lengths_[sequence]; });
  }
  const float* previous_cell(const float* cells, Index sequence, Index step) const {
    return step > 0 ? cells + at(sequence, step - 1) : zeros_.data();
  }
  void clear_padding(const Group& group, float* values, Index width) const {
    for (Index sequence : group)
      for (Index frame = std::max(lengths_[sequence], 0); frame < frames_; frame++)
        std::fill_n(values + (frame * sequences_ + sequence) * width, width, 0.f);
  }

  const std::int32_t* lengths_;
  Index sequences_, frames_, width_;
  bool reverse_;
  std::vector<Group> groups_;
  std::vector<float> zeros_;
};
