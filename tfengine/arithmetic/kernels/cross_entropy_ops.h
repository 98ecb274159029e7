// The ops of the softmax cross entropy.
#pragma once
#include "binding.h"
#include "cross_entropy.h"

namespace {

// The rows of the logits that a loss is computed on, in rising order, each with its label.
struct LabelledRows {
  const std::int32_t *rows, *labels;
  Index count;
  Smoothing smoothing;

  LabelledRows(Call& call, const Array& logits) : smoothing(*call.input(3).floats(), logits.width()) {
    const Array given_rows = call.input(1), given_labels = call.input(2);
    rows = static_cast<const std::int32_t*>(given_rows.data);
    labels = static_cast<const std::int32_t*>(given_labels.data);
    count = given_rows.size;
    require(given_labels.size == count, "the labels do not fit the logits");
    for (Index at = 0; at < count; at++) {
      require((at ? rows[at - 1] : -1) < rows[at] && rows[at] < logits.rows(), "a row lies outside the logits");
      require(0 <= labels[at] && labels[at] < logits.width(), "a label lies outside the classes");
    }
  }
};

// Computes the loss and the best class of some rows, and the two numbers that normalise each row's softmax.
void cross_entropy(Call& call) {
  const Array logits = call.input(0);
  const LabelledRows given(call, logits);
  const Index classes = logits.width();
  float *losses = call.output(0, {given.count}).floats(), *best = call.output(1, {given.count}).floats();
  float* normalizers = call.output(2, {given.count, 2}).floats();
  in_parallel(given.count, chunk_size(classes), [&](Index first, Index end) {
    for (Index at = first; at < end; at++) {
      const float* row = logits.floats() + given.rows[at] * classes;
      const RowLoss result = cross_entropy_forward(classes, row, given.labels[at], given.smoothing);
      losses[at] = result.loss;
      best[at] = result.best;
      normalizers[2 * at] = result.maximum;
      normalizers[2 * at + 1] = result.sum;
    }
  });
}

void cross_entropy_gradient(Call& call) {
  const Array d_logits = call.output_from(0, 0), normalizers = call.input(4), d_losses = call.input(5);
  const LabelledRows given(call, d_logits);
  const Index classes = d_logits.width();
  require(d_losses.size == given.count && normalizers.size == 2 * given.count, "the gradient does not fit the loss");
  in_parallel(d_logits.rows(), chunk_size(classes), [&](Index first, Index end) {
    Index at = std::lower_bound(given.rows, given.rows + given.count, first) - given.rows;
    for (Index row = first; row < end; row++) {
      float* logits = d_logits.floats() + row * classes;
      if (at == given.count || given.rows[at] != row) {
        std::fill_n(logits, classes, 0.f);
        continue;
      }
      const float* normalizer = normalizers.floats() + 2 * at;
      cross_entropy_backward(classes, logits, given.labels[at], given.smoothing, normalizer[0], normalizer[1],
                             d_losses.floats()[at]);
      at++;
    }
  });
}

[[maybe_unused]] const bool cross_entropy_ops[] = {
    define_op<cross_entropy>("TfengineCrossEntropy",
                             {"logits: float", "rows: int32", "labels: int32", "smoothing: float"},
                             {"losses: float", "best: float", "normalizers: float"}),
    define_op<cross_entropy_gradient>(
        "TfengineCrossEntropyGradient",
        {"logits: float", "rows: int32", "labels: int32", "smoothing: float", "normalizers: float", "d_losses: float"},
        {"d_logits: float"}),
};

}  // namespace
