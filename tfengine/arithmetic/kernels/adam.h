// Adam in one pass over a variable and its moments, and the sums over a gradient that have to be known before it.
#pragma once
#include <cfloat>
#include <cmath>
#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__SSE__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "threads.h"

// Compilers do not vectorise std::sqrt, because it sets errno.
INLINE Vector square_root(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX__)
  return _mm256_sqrt_ps(x);
#elif defined(__SSE__)
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
  return (Vector)vsqrtq_f32((float32x4_t)x);
#else
  for (int lane = 0; lane < LANES; lane++) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

// A variable and its two moments, each of the same number of floats.
struct AdamState {
  float *variable, *first_moment, *second_moment;

  AdamState from(Index at) const { return {variable + at, first_moment + at, second_moment + at}; }
};

// The scalars of one update. The gradient that Adam sees is `scale * clip(gradient + penalty * variable)`.
struct AdamStep {
  float beta1, beta2, epsilon;
  float rate;  // with the bias correction
  float penalty = 0, clip = INFINITY, scale = 1;
  float decay = 0;  // the share of the variable that is taken off first
  bool nesterov = false, zeroes_nonfinite = false;
};

// Updates `size` floats on one thread. A null `gradient` is 0.
inline void adam_span(const AdamStep step, const AdamState state, const float* gradient, Index size) {
  auto magnitude = [](Vector x) { return (Vector)((Integers)x & 0x7fffffff); };
  // The moments of a row that is not read any more would stay denormal, which some processors take long for.
  auto flushed = [&](Vector x) { return magnitude(x) < FLT_MIN ? Vector{} : x; };
  const Vector clip = broadcast(step.clip);
  const float share1 = 1 - step.beta1, share2 = 1 - step.beta2;
  auto update = [&](Index at, Index count) __attribute__((always_inline)) {
    const Vector value = load(state.variable + at, count);
    Vector sample = gradient ? load(gradient + at, count) : Vector{};
    if (step.penalty) sample += step.penalty * value;
    sample = sample > clip ? clip : sample;
    sample = (sample < -clip ? -clip : sample) * step.scale;
    if (step.zeroes_nonfinite) sample = magnitude(sample) <= FLT_MAX ? sample : Vector{};
    Vector first = load(state.first_moment + at, count), second = load(state.second_moment + at, count);
    first = flushed(first + (sample - first) * share1);
    second = flushed(second + (sample * sample - second) * share2);
    const Vector direction = step.nesterov ? sample * share1 + first * step.beta1 : first;
    store(state.first_moment + at, first, count);
    store(state.second_moment + at, second, count);
    const Vector decayed = step.decay ? value - value * step.decay : value;
    store(state.variable + at, decayed - direction * step.rate / (square_root(second) + step.epsilon), count);
  };
  Index at = 0;
  for (; at + LANES <= size; at += LANES) update(at, LANES);
  if (at < size) update(at, size - at);
}

// Updates a variable of `size` floats on all threads.
inline void adam_dense(const AdamStep& step, const AdamState& state, const float* gradient, Index size) {
  in_parallel(size, 1 << 13,
              [&](Index first, Index end) { adam_span(step, state.from(first), gradient + first, end - first); });
}

// The gradient of some rows of a matrix: `values` is [count, width]. A row may be named several times.
struct SparseGradient {
  const float* values;
  const std::int32_t* rows;
  Index count, width;
};

// Updates a row that has no gradient. If its moments are 0, as for a word that never occurred, only weight decay acts.
inline void adam_unread_row(const AdamStep& step, const AdamState& row, Index width) {
  Integers bits{};
  for (Index at = 0; at < width && !step.penalty; at += LANES)
    bits |= (Integers)load(row.first_moment + at, width - at) | (Integers)load(row.second_moment + at, width - at);
  bool moves = step.penalty;
  for (int lane = 0; lane < LANES; lane++) moves |= bits[lane] != 0;
  if (moves) return adam_span(step, row, nullptr, width);
  for (Index at = 0; at < width && step.decay; at += LANES) {
    const Vector value = load(row.variable + at, width - at);
    store(row.variable + at, value - value * step.decay, width - at);
  }
}

// Updates a matrix of `rows` rows on all threads. Without `moves_unread_rows`, these only decay, as do their moments.
inline void adam_sparse(const AdamStep& step, const AdamState& state, Index rows, const SparseGradient& gradient,
                        bool moves_unread_rows) {
  const Index width = gradient.width;
  std::vector<std::pair<Index, Index>> entries(gradient.count);  // a row of the matrix, and one of the gradient
  for (Index at = 0; at < gradient.count; at++) entries[at] = {gradient.rows[at], at};
  std::sort(entries.begin(), entries.end());
  AdamStep unread = step;
  if (!moves_unread_rows) unread.rate = 0;
  in_parallel(rows, chunk_size(width), [&](Index first, Index end) {
    auto entry = std::lower_bound(entries.begin(), entries.end(), std::pair<Index, Index>{first, 0});
    std::vector<float> sum;
    for (Index row = first; row < end; row++) {
      if (entry == entries.end() || entry->first != row) {
        adam_unread_row(unread, state.from(row * width), width);
        continue;
      }
      sum.assign(width, 0.f);
      for (; entry != entries.end() && entry->first == row; entry++)
        add_to(sum.data(), gradient.values + entry->second * width, width);
      adam_span(step, state.from(row * width), sum.data(), width);
    }
  });
}

// The sum of a gradient, that of its squares, and that of the squares of `gradient + penalty * variable`.
struct GradientSums {
  double values = 0, squares = 0, penalized_squares = 0;
};

// Reads `size` floats once, on all threads. `variable` may be null.
inline GradientSums sum_gradient(const float* gradient, const float* variable, float penalty, Index size) {
  constexpr Index CHUNK = 1 << 14;
  std::vector<GradientSums> parts(ceil_div(size, CHUNK));  // added in order afterwards, to be repeatable
  in_parallel(size, CHUNK, [&](Index first, Index end) {
    Vector values[2] = {}, squares[2] = {}, penalized_squares[2] = {};  // two of each hide the latency of a sum
    auto add = [&](int half, Index at, Index count) __attribute__((always_inline)) {
      const Vector x = load(gradient + at, count);
      values[half] += x;
      squares[half] += x * x;
      if (!variable) return;
      const Vector penalized = x + penalty * load(variable + at, count);
      penalized_squares[half] += penalized * penalized;
    };
    Index at = first;
    for (; at + 2 * LANES <= end; at += 2 * LANES) {
      add(0, at, LANES);
      add(1, at + LANES, LANES);
    }
    for (; at < end; at += LANES) add(0, at, end - at);
    parts[first / CHUNK] = {sum_of_lanes(values[0] + values[1]), sum_of_lanes(squares[0] + squares[1]),
                            sum_of_lanes(penalized_squares[0] + penalized_squares[1])};
  });
  GradientSums total;
  for (const GradientSums& part : parts) {
    total.values += part.values;
    total.squares += part.squares;
    total.penalized_squares += variable ? part.penalized_squares : part.squares;
  }
  return total;
}
