// The processor's widest vector of floats, through the vector extensions of GCC and Clang.
#pragma once
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>
#if defined(__AVX512F__) || defined(__FMA__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))

using Index = std::int64_t;

#if defined(__AVX512F__)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX__)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef std::int32_t Integers __attribute__((vector_size(4 * LANES)));

constexpr Index ceil_div(Index size, Index part) { return (size + part - 1) / part; }

// Returns a vector with `x` in all lanes.
INLINE Vector broadcast(float x) { return x - Vector{}; }

// Returns a * b + sum. The FMA is explicit, since GCC fuses only in some loops, which then round differently.
INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, sum);
#else
  return a * b + sum;
#endif
}

// Loads at most `count` floats. The other lanes are 0.
INLINE Vector load(const float* from, Index count = LANES) {
  Vector x{};
  if (count >= LANES) {
    std::memcpy(&x, from, sizeof x);
    return x;
  }
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#else
  for (int lane = 0; lane < LANES; lane++) x[lane] = lane < count ? from[lane] : 0;
  return x;
#endif
}

INLINE void store(float* to, Vector x, Index count = LANES) {
  if (count >= LANES) {
    std::memcpy(to, &x, sizeof x);
    return;
  }
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
#else
  for (int lane = 0; lane < count; lane++) to[lane] = x[lane];
#endif
}

INLINE void add_to(float* sums, const float* values, Index size) {
  for (Index at = 0, count; (count = size - at) > 0; at += LANES)
    store(sums + at, load(sums + at, count) + load(values + at, count), count);
}

// Takes lanes from `a` and `b` in turn, from the lane `first` on.
template <int first, int... lane>
INLINE Vector interleave(Vector a, Vector b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * LANES)...);
#else
  return __builtin_shuffle(a, b, Integers{(first + lane / 2 + lane % 2 * LANES)...});
#endif
}

template <int first>
INLINE Vector interleave(Vector a, Vector b) {
  return interleave<first>(a, b, std::make_integer_sequence<int, LANES>());
}

// Transposes a square matrix.
// Each round is a perfect shuffle of all elements, which rotates the bits of their positions by one.
INLINE void transpose(Vector (&rows)[LANES]) {
#pragma GCC unroll 4
  for (int round = 1; round < LANES; round *= 2) {
    Vector next[LANES];
#pragma GCC unroll 8
    for (int row = 0; row < LANES / 2; row++) {
      next[2 * row] = interleave<0>(rows[row], rows[row + LANES / 2]);
      next[2 * row + 1] = interleave<LANES / 2>(rows[row], rows[row + LANES / 2]);
    }
#pragma GCC unroll 16
    for (int row = 0; row < LANES; row++) rows[row] = next[row];
  }
}

INLINE float sum_of_lanes(Vector x) {
#pragma GCC unroll 4
  for (int round = 1; round < LANES; round *= 2) x = interleave<0>(x, x) + interleave<LANES / 2>(x, x);
  return x[0];
}

// exp(x) is power * (1 + rest).
struct ExpParts {
  Vector power, rest;
};

// Uses x = n log(2) + r and the Taylor series in r, for x clipped to [-80, 80]. NaN stays NaN.
INLINE ExpParts exp_parts(Vector x) {
  const Vector limit = broadcast(80),
               rounder = broadcast(3 << 22);  // adding `rounder` leaves an integer in the low bits
#ifdef __AVX512F__
  x = _mm512_max_ps(-limit, _mm512_min_ps(limit, x));
#else
  x = x > limit ? limit : x;
  x = x < -limit ? -limit : x;
#endif
  Vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Vector r = x - n * 0.693145752f - n * 1.42860682e-6f;  // log(2) in two parts, of which n times the first is exact
  Vector series = broadcast(1.f / 5040);
#pragma GCC unroll 6
  for (float factor : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f}) series = series * r + factor;
  Vector power = (Vector)(((Integers)shifted - (Integers)rounder + 127) << 23);
  return {power, series * r};
}

INLINE Vector exp_minus_one(Vector x) {
  const auto [power, rest] = exp_parts(x);
  return power * rest + (power - 1.f);
}

// Returns exp(x), or exactly 0 below -80.
INLINE Vector exp(Vector x) {
  const auto [power, rest] = exp_parts(x);
  return x < -80.f ? Vector{} : power * rest + power;
}

INLINE Vector relu(Vector x) { return x < Vector{} ? Vector{} : x; }

INLINE Vector sigmoid(Vector x) { return 1.f / (2.f + exp_minus_one(-x)); }

INLINE Vector tanh(Vector x) {
  Vector grown = exp_minus_one(x + x);
  return grown / (grown + 2.f);
}
