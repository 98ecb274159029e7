// The processor's widest vector of floats, through the vector extensions of GCC and Clang.
#pragma once
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>
#if defined(__AVX__)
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
typedef std::uint32_t Words __attribute__((vector_size(4 * LANES)));

constexpr int LINE = 16;  // the floats in a cache line

constexpr Index ceil_div(Index size, Index part) { return (size + part - 1) / part; }
constexpr Index round_up(Index size, Index part) { return ceil_div(size, part) * part; }

template <int... lane>
INLINE Integers lane_numbers(std::integer_sequence<int, lane...>) {
  return Integers{lane...};
}

// Returns 0, 1, 2 and so on.
INLINE Integers lane_numbers() { return lane_numbers(std::make_integer_sequence<int, LANES>()); }

// Returns a mask that is true in the first `count` lanes.
INLINE Integers lanes_below(Index count) { return lane_numbers() < std::int32_t(count < LANES ? count : LANES); }

// Returns a mask with one bit for each lane.
INLINE unsigned bits_of_mask(Integers mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(__AVX__)
  return _mm256_movemask_ps(Vector(mask));
#else
  const Integers bits = mask & Integers{1, 2, 4, 8};
  return (bits[0] | bits[1]) | (bits[2] | bits[3]);
#endif
}

// Returns a vector with the 32 bits at `word` in all lanes.
INLINE Integers broadcast_bits(const void* word) {
  std::int32_t bits;
  std::memcpy(&bits, word, sizeof bits);
  return bits + Integers{};
}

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
#elif defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)  // the sanitizer does not see masked accesses
  return _mm256_maskload_ps(from, __m256i(lanes_below(count)));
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
#elif defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
  _mm256_maskstore_ps(to, __m256i(lanes_below(count)), x);
#else
  for (int lane = 0; lane < count; lane++) to[lane] = x[lane];
#endif
}

// Returns the larger of each pair, or `b` if one is NaN.
INLINE Vector larger(Vector a, Vector b) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, a, b);  // without a mask, GCC 12 warns of its own header
#elif defined(__AVX__)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

// Returns the smaller of each pair, or `b` if one is NaN.
INLINE Vector smaller(Vector a, Vector b) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xffff, a, b);
#elif defined(__AVX__)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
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
INLINE void transpose(Vector (&rows)[LANES]) {
#if defined(__AVX__) && !defined(__AVX512F__)
  // AVX shuffles quickly only within the halves of a vector, so one round alone crosses them.
  Vector pairs[LANES], quads[LANES];
#pragma GCC unroll 4
  for (int row = 0; row < LANES; row += 2) {
    pairs[row] = _mm256_unpacklo_ps(rows[row], rows[row + 1]);
    pairs[row + 1] = _mm256_unpackhi_ps(rows[row], rows[row + 1]);
  }
#pragma GCC unroll 4
  for (int row : {0, 1, 4, 5}) {
    quads[row + row % 2] = _mm256_shuffle_ps(pairs[row], pairs[row + 2], 0x44);
    quads[row + row % 2 + 1] = _mm256_shuffle_ps(pairs[row], pairs[row + 2], 0xee);
  }
#pragma GCC unroll 4
  for (int row = 0; row < 4; row++) {
    rows[row] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x20);
    rows[row + 4] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x31);
  }
#else
  // Each round is a perfect shuffle of all elements, which rotates the bits of their positions by one.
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
#endif
}

// Exchanges the lanes that lie `distance` apart.
template <int distance, int... lane>
INLINE Vector swap_lanes(Vector x, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(x, x, (lane ^ distance)...);
#else
  return __builtin_shuffle(x, Integers{(lane ^ distance)...});
#endif
}

// Combines all lanes of `x` with a commutative function of two vectors.
template <int distance = LANES / 2, typename Combine>
INLINE float reduce_lanes(Vector x, const Combine& combine) {
  x = combine(x, swap_lanes<distance>(x, std::make_integer_sequence<int, LANES>()));
  if constexpr (distance > 1) return reduce_lanes<distance / 2>(x, combine);
  return x[0];
}

INLINE float sum_of_lanes(Vector x) {
  return reduce_lanes(x, [](Vector a, Vector b) { return a + b; });
}

INLINE float largest_lane(Vector x) {
  return reduce_lanes(x, [](Vector a, Vector b) { return larger(a, b); });
}

// Returns the sum of the lanes of each of the vectors.
INLINE Vector sums_of_lanes(Vector (&vectors)[LANES]) {
  transpose(vectors);
#pragma GCC unroll 4
  for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 8
    for (int row = 0; row < half; row++) vectors[row] += vectors[row + half];
  return vectors[0];
}

// exp(x) is power * (1 + rest).
struct ExpParts {
  Vector power, rest;
};

// Uses x = n log(2) + r and the Taylor series in r, for x clipped to [-80, 80]. NaN stays NaN.
INLINE ExpParts exp_parts(Vector x) {
  const Vector limit = broadcast(80),
               rounder = broadcast(3 << 22);  // adding `rounder` leaves an integer in the low bits
  x = larger(-limit, smaller(limit, x));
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

// Like `exp` for x <= 0, as in a softmax, and faster.
INLINE Vector exp_nonpositive(Vector x) {
  const Vector rounder = broadcast((3 << 22) + 127);  // leaves the biased exponent in the low bits
  const Vector shifted = multiply_add(x, broadcast(1.44269504f), rounder), n = shifted - rounder;
  const Vector r = multiply_add(n, broadcast(-1.42860682e-6f), multiply_add(n, broadcast(-0.693145752f), x));
  Vector series = broadcast(1.f / 720);
#pragma GCC unroll 6
  for (float factor : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f})
    series = multiply_add(series, r, broadcast(factor));
  return Vector(Integers(series * Vector(Words(shifted) << 23)) & ~(x < -80.f));
}

INLINE Vector relu(Vector x) { return larger(Vector{}, x); }

INLINE Vector sigmoid(Vector x) { return 1.f / (2.f + exp_minus_one(-x)); }

INLINE Vector tanh(Vector x) {
  Vector grown = exp_minus_one(x + x);
  return grown / (grown + 2.f);
}
