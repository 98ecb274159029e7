// Activation functions, each with its derivative.
#pragma once
#include "threads.h"

// In the order of `ACTIVATIONS` in ../native_ops/elementwise.py.
enum class Activation { RELU, GELU, GELU_TANH, SWISH };

struct Activated {
  Vector value, slope;
};

// Returns x * sigmoid(inner), where `inner` is a function of x with the derivative `d_inner`.
INLINE Activated sigmoid_weighted(Vector x, Vector inner, Vector d_inner) {
  const Vector decay = exp_nonpositive(smaller(-inner, inner)), of_positive = 1.f / (1.f + decay);
  const Vector of_negative = decay * of_positive, weight = inner < 0.f ? of_negative : of_positive;
  return {x * weight, weight + x * (d_inner * (of_positive * of_negative))};
}

// Returns x * Phi(x). The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, within 1e-7.
INLINE Activated gelu(Vector x) {
  const Vector bell = exp_nonpositive(x * x * -0.5f), t = 1.f / (larger(-x, x) * 0.231641888f + 1.f);
  Vector series = broadcast(0.5307027145f);
#pragma GCC unroll 4
  for (float factor : {-0.7265760135f, 0.7107068705f, -0.142248368f, 0.127414796f})
    series = multiply_add(series, t, broadcast(factor));
  const Vector tail = series * t * bell, below = x < 0.f ? tail : 1.f - tail;
  return {x * below, below + x * bell * 0.39894228f};
}

template <Activation KIND>
INLINE Activated activated(Vector x) {
  if constexpr (KIND == Activation::RELU) return {relu(x), x > 0.f ? broadcast(1) : Vector{}};
  if constexpr (KIND == Activation::GELU) return gelu(x);
  if constexpr (KIND == Activation::SWISH) return sigmoid_weighted(x, x, broadcast(1));
  const Vector cubic = x * x * 0.0713548163f;
  return sigmoid_weighted(x, x * (cubic + 1.59576912f), 3.f * cubic + 1.59576912f);
}

// Calls `body(at, count)` on all threads for each vector of an array of `size` floats. `count` may exceed a vector.
template <typename Body>
void for_each_vector(Index size, const Body& body) {
  in_parallel(size, chunk_size(1), [&](Index first, Index end) {
    const Body own = body;  // a copy, which the compiler need not read again after each store
    for (Index at = first; at < end; at += LANES) own(at, end - at);
  });
}

template <Activation KIND>
void activate(Index size, const float* x, const float* d_y, float* result) {
  if (d_y)
    for_each_vector(size, [=](Index at, Index count) {
      store(result + at, activated<KIND>(load(x + at, count)).slope * load(d_y + at, count), count);
    });
  else
    for_each_vector(
        size, [=](Index at, Index count) { store(result + at, activated<KIND>(load(x + at, count)).value, count); });
}

// Writes the activation of `x` or, given `d_y`, the gradient of `x`. `result` may be one of the inputs.
inline void activate(Activation kind, Index size, const float* x, const float* d_y, float* result) {
  switch (kind) {
    case Activation::RELU:
      return activate<Activation::RELU>(size, x, d_y, result);
    case Activation::GELU:
      return activate<Activation::GELU>(size, x, d_y, result);
    case Activation::GELU_TANH:
      return activate<Activation::GELU_TANH>(size, x, d_y, result);
    case Activation::SWISH:
      return activate<Activation::SWISH>(size, x, d_y, result);
  }
}

// A gated linear unit on one row: `x` has `width` values and then their gates.
inline void glu_forward(Index width, const float* x, float* y) {
  for (Index at = 0, count; (count = width - at) > 0; at += LANES)
    store(y + at, load(x + at, count) * sigmoid(load(x + width + at, count)), count);
}

// `d_x` may be `x`.
inline void glu_backward(Index width, const float* x, const float* d_y, float* d_x) {
  for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
    const Vector value = load(x + at, count), gate = sigmoid(load(x + width + at, count));
    const Vector d_value = load(d_y + at, count) * gate;
    store(d_x + at, d_value, count);
    store(d_x + width + at, d_value * value * (1.f - gate), count);
  }
}
