// Softmax cross entropy of one row of logits, with label smoothing. The probabilities are never stored.
#pragma once
#include <algorithm>
#include <cmath>

#include "level1.h"

// The target distribution has `other` on each class, and `extra` more on the label.
struct Smoothing {
  float other, extra;

  Smoothing(float amount, Index classes) : other(amount / std::max<Index>(classes - 1, 1)), extra(1 - amount - other) {}
};

struct RowLoss {
  float loss, maximum, sum;  // the softmax is exp(logit - maximum) / sum
  Index best;
};

inline RowLoss cross_entropy_forward(Index classes, const float* logits, Index label, Smoothing smoothing) {
  const Index whole = classes / LANES * LANES;
  const float maximum = level1::largest(logits, classes);
  Vector sums{}, totals{};
  for (Index at = 0; at < whole; at += LANES) {
    const Vector shifted = load(logits + at) - maximum;
    sums += exp(shifted);
    totals += shifted;
  }
  float sum = sum_of_lanes(sums), total = sum_of_lanes(totals);
  for (Index at = whole; at < classes; at++) {
    sum += std::exp(logits[at] - maximum);
    total += logits[at] - maximum;
  }
  const float log_sum = std::log(sum);
  float loss = smoothing.extra * (log_sum - (logits[label] - maximum));
  if (smoothing.other) loss += smoothing.other * (classes * log_sum - total);  // or else -inf would give NaN
  return {loss, maximum, sum, (std::find(logits, logits + classes, maximum) - logits) % classes};
}

// Replaces the logits by their gradient.
inline void cross_entropy_backward(Index classes, float* logits, Index label, Smoothing smoothing, float maximum,
                                   float sum, float d_loss) {
  for (Index at = 0, count; (count = classes - at) > 0; at += LANES)
    store(logits + at, (exp(load(logits + at, count) - maximum) * (1 / sum) - smoothing.other) * d_loss, count);
  logits[label] -= smoothing.extra * d_loss;
}
