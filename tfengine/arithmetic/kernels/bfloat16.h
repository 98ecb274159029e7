// Products of bfloat16 numbers, two to a 32-bit word, which are summed in float32.
#pragma once
#include "vectors.h"
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#include <arm_neon.h>
#endif

#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
constexpr bool HAS_BFLOAT16 = true;
#else
constexpr bool HAS_BFLOAT16 = false;  // then the products are emulated, which serves the tests
#endif

struct BFloat16 {
  // The depth is padded to groups of this many. A word pairs the elements that lie half a group apart, which needs no
  // shuffle, and a sum may run in any order that both operands share.
  static constexpr Index GROUP = 2 * LANES;

  // Rounds to the nearest bfloat16, ties to even, in the high half of each word. NaN stays NaN.
  static INLINE Words round(Vector x) {
    const Words bits = Words(x);
    return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) & 0xffff0000;
  }

  static INLINE Vector pair(Vector low, Vector high) {
#if defined(__AVX512BF16__)
    const Integers in_turn = lane_numbers() * 0x10001 + (LANES << 16);  // the conversion leaves all of `low` first
    return Vector(_mm512_permutexvar_epi16(__m512i(in_turn), (__m512i)_mm512_cvtne2ps_pbh(high, low)));
#else
    return Vector(round(low) >> 16 | round(high));
#endif
  }

  static INLINE Vector broadcast_word(const float* word) { return Vector(broadcast_bits(word)); }

  static INLINE Vector dot(Vector a, Vector b, Vector sum) {
#if defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
#else
    sum = multiply_add(Vector(Words(a) & 0xffff0000), Vector(Words(b) & 0xffff0000), sum);
    return multiply_add(Vector(Words(a) << 16), Vector(Words(b) << 16), sum);
#endif
  }

  // Returns the words of one group, of which `count` floats exist.
  static INLINE Vector load_group(const float* from, Index count) {
    return pair(load(from, count), count > LANES ? load(from + LANES, count - LANES) : Vector{});
  }

  // Converts a row of a left operand, which has `depth` floats. `to` may be `from`.
  static void narrow_row(const float* from, Index depth, float* to) {
    for (Index at = 0; at < depth; at += GROUP) store(to + at / 2, load_group(from + at, depth - at));
  }

  // Converts `depth` rows of a right operand in place. They have `width` floats, and lie `stride` apart.
  static void narrow_panel(float* panel, Index depth, Index width, Index stride) {
    for (Index word = 0; word < words(depth); word++) {
      const Index low = low_element(word);
      for (Index at = 0; at < width; at += LANES) {
        auto row = [&](Index index) { return index < depth ? load(panel + index * stride + at) : Vector{}; };
        store(panel + word * stride + at, pair(row(low), row(low + LANES)));
      }
    }
  }

  static constexpr Index low_element(Index word) { return word / LANES * GROUP + word % LANES; }
  static constexpr Index words(Index depth) { return round_up(depth, GROUP) / 2; }
};
