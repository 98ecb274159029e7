// The LSTM. A row of `gates` has four blocks: candidate, input gate, forget gate, output gate.
#pragma once
#include <numeric>

#include "product.h"

// One step of one sequence. `gates` come in as sums, and leave activated.
inline void cell_forward(Index width, float* gates, const float* cell_before, float* cell, float* output) {
  for (Index unit = 0; unit < width; unit += LANES) {
    const Index count = width - unit;
    Vector gate[4];
#pragma GCC unroll 4
    for (int block = 0; block < 4; block++) {
      Vector sum = load(gates + block * width + unit, count);
      gate[block] = block ? sigmoid(sum) : tanh(sum);
    }
    for (int block = 0; block < 4; block++) store(gates + block * width + unit, gate[block], count);
    Vector now = gate[0] * gate[1] + load(cell_before + unit, count) * gate[2];
    store(cell + unit, now, count);
    store(output + unit, tanh(now) * gate[3], count);
  }
}

// `d_cell` comes in for this step, and leaves for the one before. `d_gates` may be `gates`.
inline void cell_backward(Index width, const float* gates, const float* cell_before, const float* cell,
                          const float* d_output, float* d_cell, float* d_gates) {
  for (Index unit = 0; unit < width; unit += LANES) {
    const Index count = width - unit;
    auto read = [&](const float* row, int block = 0) { return load(row + block * width + unit, count); };
    Vector candidate = read(gates), input = read(gates, 1), forget = read(gates, 2), output = read(gates, 3);
    Vector squashed = tanh(read(cell)), d_out = read(d_output);
    Vector d_now = read(d_cell) + d_out * output * (1.f - squashed * squashed);
    store(d_gates + unit, d_now * input * (1.f - candidate * candidate), count);
    store(d_gates + width + unit, d_now * candidate * input * (1.f - input), count);
    store(d_gates + 2 * width + unit, d_now * read(cell_before) * forget * (1.f - forget), count);
    store(d_gates + 3 * width + unit, d_out * squashed * output * (1.f - output), count);
    store(d_cell + unit, d_now * forget, count);
  }
}

// Whole sequences, packed step by step with the longest first: `counts[t]` of them run at step t.
// Each thread takes a group of sequences through all steps, so none waits for another.
class Recurrence {
 public:
  Recurrence(const std::int32_t* counts, Index steps, Index width)
      : counts_(counts), steps_(steps), width_(width), starts_(steps + 1), zeros_(width) {
    std::partial_sum(counts, counts + steps, starts_.begin() + 1);
    const Index sequences = steps ? counts[0] : 0, threads = Threads::shared().count();
    groups_ = std::min(divided_up(sequences, GROUP * threads) * threads, divided_up(sequences, TILE_ROWS));
  }

  Index rows() const { return starts_.back(); }

  void forward(float* weights, float* gates, float* cells, float* outputs) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_));
    Threads::shared().run(groups_, [&](Index group) {
      float *before[GROUP], *sums[GROUP];
      for (Index step = 0, members; step < steps_ && (members = running(group, step)); step++) {
        for (Index member = 0; member < members && step; member++) {
          before[member] = outputs + row(group, member, step - 1) * width_;
          sums[member] = gates + row(group, member, step) * 4 * width_;
        }
        if (step) packed.multiply(members, before, sums, {nullptr, false, true}, step % 2);
        for (Index member = 0; member < members; member++) {
          Index at = row(group, member, step) * width_;
          cell_forward(width_, gates + 4 * at, cell_before(cells, group, member, step), cells + at, outputs + at);
        }
      }
    });
  }

  // `gates` and `d_outputs` are overwritten: the first with its gradient.
  void backward(float* weights, float* gates, const float* cells, float* outputs, float* d_outputs, float* d_weights) const {
    const PackedMatrix packed(Matrix::dense(weights, width_, 4 * width_).transposed());
    Threads::shared().run(groups_, [&](Index group) {
      std::vector<float> d_cells(GROUP * width_);
      float *d_gates[GROUP], *d_before[GROUP];
      for (Index step = steps_ - 1; step >= 0; step--) {
        const Index members = running(group, step);
        for (Index member = 0; member < members; member++) {
          Index at = row(group, member, step) * width_;
          d_gates[member] = gates + 4 * at;
          cell_backward(width_, d_gates[member], cell_before(cells, group, member, step), cells + at, d_outputs + at,
                        &d_cells[member * width_], d_gates[member]);
          if (step) d_before[member] = d_outputs + row(group, member, step - 1) * width_;
        }
        if (step) packed.multiply(members, d_gates, d_before, {nullptr, false, true}, step % 2);
      }
    });
    std::vector<Index> earlier;  // for each row from the second step on, that of the step before
    for (Index step = 1; step < steps_; step++)
      for (Index rank = 0; rank < counts_[step]; rank++) earlier.push_back((starts_[step - 1] + rank) * width_);
    const Index pairs = earlier.size();
    multiply({outputs, {width_, 1}, {pairs, 0, earlier.data()}},
             Matrix::dense(gates + (rows() - pairs) * 4 * width_, pairs, 4 * width_),
             Matrix::dense(d_weights, width_, 4 * width_));
  }

 private:
  static constexpr Index GROUP = 72;

  // The groups take turns at the sequences, so that they get like lengths.
  Index row(Index group, Index member, Index step) const { return starts_[step] + member * groups_ + group; }
  Index running(Index group, Index step) const { return divided_up(counts_[step] - group, groups_); }
  const float* cell_before(const float* cells, Index group, Index member, Index step) const {
    return step ? cells + row(group, member, step - 1) * width_ : zeros_.data();
  }

  const std::int32_t* counts_;
  Index steps_, width_, groups_;
  std::vector<Index> starts_;
  std::vector<float> zeros_;
};
