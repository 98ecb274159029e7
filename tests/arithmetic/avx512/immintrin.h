// The instructions of AVX-512 that the kernels use, in plain C++, so that their code for 16 lanes runs on any
// processor.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

typedef float __m512 __attribute__((vector_size(64)));
typedef long long __m512i __attribute__((vector_size(64)));
typedef short __m512bh __attribute__((vector_size(64)));
typedef std::uint8_t UnsignedBytes __attribute__((vector_size(64)));
typedef std::int8_t SignedBytes __attribute__((vector_size(64)));
typedef std::int16_t Shorts __attribute__((vector_size(64)));
typedef std::int32_t Ints __attribute__((vector_size(64)));

// Returns a vector with `compute(lane)` in each lane.
template <typename Result, typename Compute>
Result by_lane(const Compute& compute) {
  Result result;
  for (size_t lane = 0; lane < sizeof result / sizeof result[0]; lane++) result[lane] = compute(lane);
  return result;
}

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return by_lane<__m512>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}
inline std::uint16_t _mm512_test_epi32_mask(__m512i a, __m512i b) {
  std::uint16_t mask = 0;
  for (int i = 0; i < 16; i++) mask |= (Ints(a & b)[i] != 0) << i;
  return mask;
}
inline __m512 _mm512_maskz_max_ps(std::uint16_t mask, __m512 a, __m512 b) {
  return by_lane<__m512>([&](int i) { return !(mask >> i & 1) ? 0 : a[i] > b[i] ? a[i] : b[i]; });
}
inline __m512 _mm512_maskz_min_ps(std::uint16_t mask, __m512 a, __m512 b) {
  return by_lane<__m512>([&](int i) { return !(mask >> i & 1) ? 0 : a[i] < b[i] ? a[i] : b[i]; });
}
inline __m512 _mm512_maskz_sqrt_ps(std::uint16_t mask, __m512 a) {
  return by_lane<__m512>([&](int i) { return mask >> i & 1 ? std::sqrt(a[i]) : 0; });
}
inline __m512 _mm512_maskz_loadu_ps(std::uint16_t mask, const float* from) {
  return by_lane<__m512>([&](int i) { return mask >> i & 1 ? from[i] : 0; });
}
inline void _mm512_mask_storeu_ps(float* to, std::uint16_t mask, __m512 a) {
  for (int i = 0; i < 16; i++)
    if (mask >> i & 1) to[i] = a[i];
}

inline __m512i _mm512_set1_epi16(short x) { return __m512i(x + Shorts{}); }
inline __m512i _mm512_maskz_mul_epu32(std::uint8_t mask, __m512i a, __m512i b) {
  return by_lane<__m512i>(
      [&](int i) { return mask >> i & 1 ? std::uint64_t(std::uint32_t(a[i])) * std::uint32_t(b[i]) : 0; });
}
inline __m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
  auto product = [&](int i) { return UnsignedBytes(a)[i] * SignedBytes(b)[i]; };
  return __m512i(
      by_lane<Shorts>([&](int i) { return std::clamp(product(2 * i) + product(2 * i + 1), -32768, 32767); }));
}
inline __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  auto product = [&](int i) { return Shorts(a)[i] * Shorts(b)[i]; };
  return __m512i(by_lane<Ints>([&](int i) { return product(2 * i) + product(2 * i + 1); }));
}
inline __m512i _mm512_dpbusd_epi32(__m512i sum, __m512i a, __m512i b) {
  Ints sums = Ints(sum);
  for (int i = 0; i < 64; i++) sums[i / 4] += UnsignedBytes(a)[i] * SignedBytes(b)[i];
  return __m512i(sums);
}

inline __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
  auto widen = [](std::uint16_t half) {
    const std::uint32_t bits = std::uint32_t(half) << 16;
    float x;
    std::memcpy(&x, &bits, sizeof x);
    return x;
  };
  for (int i = 31; i >= 0; i--) sum[i / 2] = std::fma(widen(a[i]), widen(b[i]), sum[i / 2]);
  return sum;
}
inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  return by_lane<__m512bh>([&](int i) {
    const std::uint32_t bits = Ints(i < 16 ? low : high)[i % 16];
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  });
}
inline __m512i _mm512_permutexvar_epi16(__m512i indices, __m512i a) {
  return __m512i(by_lane<Shorts>([&](int i) { return Shorts(a)[Shorts(indices)[i] % 32]; }));
}
