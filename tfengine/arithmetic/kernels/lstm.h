// The LSTM. A row of `gates` has four blocks: candidate, input gate, forget gate, output gate.
#pragma once
#include <numeric>

#include "packed_matrix.h"

// Computes one step for the first `units` units of one sequence.
// Replaces their pre-activations in `gates`, [4 * width], by the activations.
inline void cell_forward(Index width, Index units, float* gates, const float* previous_cell, float* cell,
                         float* output) {
  // Short loops let the processor overlap their iterations.
  for (Index at = 0, count; (count = units - at) > 0; at += LANES)
    store(gates + at, tanh(load(gates + at, count)), count);
  for (float* block = gates + width; block < gates + 4 * width; block += width)
    for (Index at = 0, count; (count = units - at) > 0; at += LANES)
      store(block + at, sigmoid(load(block + at, count)), count);
  for (Index unit = 0, count; (count = units - unit) > 0; unit += LANES) {
    auto gate = [&](int block) { return load(gates + block * width + unit, count); };
    Vector now = gate(0) * gate(1) + load(previous_cell + unit, count) * gate(2);
    store(cell + unit, now, count);
    store(output + unit, tanh(now) * gate(3), count);
  }
}

// Computes the gradients of one step, and replaces `d_cell` by that of the previous step. `d_gates` may be `gates`.
inline void cell_backward(Index width, Index units, const float* gates, const float* previous_cell, const float* cell,
                          const float* d_output, float* d_cell, float* d_gates) {
  for (Index unit = 0; unit < units; unit += LANES) {
    const Index count = units - unit;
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
// Each thread takes a group of sequences through all steps, so none waits for another. If there are too few sequences
// for that, the threads share the units of each step.
class Recurrence {
 public:
  Recurrence(const std::int32_t* lengths, Index sequences, Index frames, Index width, bool reverse,
             Precision precision = Precision::FLOAT32)
      : lengths_(lengths),
        sequences_(sequences),
        frames_(frames),
        width_(width),
        units_of_task_(width),
        reverse_(reverse),
        precision_(precision),
        zeros_(width) {
    std::vector<Index> order(sequences);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });
    const Index threads = Threads::shared().count();
    Index groups = std::min(round_up(ceil_div(sequences, GROUP), threads), ceil_div(sequences, TILE_ROWS));
    const Index least_units = ceil_div(LEAST_WORK / 8, (sequences + 2) * ceil_div(4 * width + 1, LANES));
    const Index units = round_up(std::max(ceil_div(width, threads), least_units), LANES);
    if (groups && 2 * groups <= std::min(threads, ceil_div(width, units))) {
      groups = 1;
      units_of_task_ = units;
    }
    groups_.resize(groups);
    for (Index rank = 0; rank < sequences; rank++) groups_[rank % groups].push_back(order[rank]);
  }

  // Fills `cells` and `outputs`. `gates` holds the projected inputs, and is overwritten with the activations.
  void forward(float* weights, float* gates, float* cells, float* outputs) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_), precision_);
    Threads::shared().run(groups_.size(), [&](Index index) {
      const Group& group = groups_[index];
      std::vector<float*> before(group.size()), sums(group.size());
      for (Index step = 0, members; (members = count_running(group, step)) > 0; step++) {
        for (Index member = 0; member < members && step > 0; member++) {
          before[member] = outputs + at(group[member], step - 1);
          sums[member] = gates + 4 * at(group[member], step);
        }
        for_units([&](Index first, Index end) {
          const Index blocks = end - first == width_ ? 1 : 4, last = blocks == 1 ? 4 * width_ : end;
          for (Index block = 0; block < blocks && step > 0; block++)
            packed.multiply_add(members, before.data(), sums.data(), block * width_ + first, block * width_ + last,
                                step % 2);
          for (Index member = 0; member < members; member++) {
            const Index now = at(group[member], step);
            cell_forward(width_, end - first, gates + 4 * now + first,
                         previous_cell(cells, group[member], step) + first, cells + now + first, outputs + now + first);
          }
        });
      }
      clear_padding(group, outputs, width_);
    });
  }

  // Fills `d_weights`, and overwrites `gates` with the gradient of the projected inputs. `d_outputs` is scratch space.
  void backward(float* weights, float* gates, const float* cells, float* outputs, float* d_outputs,
                float* d_weights) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_).transposed(), precision_);
    Threads::shared().run(groups_.size(), [&](Index index) {
      const Group& group = groups_[index];
      std::vector<float> d_cells(group.size() * width_);
      std::vector<float*> d_later(group.size()), d_now(group.size());
      for (Index step = lengths_[group[0]] - 1; step >= 0; step--) {
        const Index members = count_running(group, step), continuing = count_running(group, step + 1);
        for (Index member = 0; member < continuing; member++) {
          d_later[member] = gates + 4 * at(group[member], step + 1);
          d_now[member] = d_outputs + at(group[member], step);
        }
        for_units([&](Index first, Index end) {
          packed.multiply_add(continuing, d_later.data(), d_now.data(), first, end, step % 2);
          for (Index member = 0; member < members; member++) {
            const Index now = at(group[member], step);
            float* own = gates + 4 * now + first;
            cell_backward(width_, end - first, own, previous_cell(cells, group[member], step) + first,
                          cells + now + first, d_outputs + now + first, &d_cells[member * width_ + first], own);
          }
        });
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
    matmul_of_transposed({outputs, {width_, 1}, {pairs, 0, earlier.data()}},
                         {gates, {pairs, 0, later.data()}, {4 * width_, 1}},
                         Matrix::dense(d_weights, width_, 4 * width_), precision_);
  }

 private:
  using Group = std::vector<Index>;   // the sequences of one task, the longest first
  static constexpr Index GROUP = 72;  // the most sequences in a group that one thread takes

  // Calls `body(first, end)` for ranges of units.
  template <typename Body>
  void for_units(const Body& body) const {
    if (units_of_task_ < width_)
      in_parallel(width_, units_of_task_, body);
    else
      body(0, width_);
  }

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
  Index sequences_, frames_, width_, units_of_task_;
  bool reverse_;
  Precision precision_;
  std::vector<Group> groups_;
  std::vector<float> zeros_;
};
