// Dropout masks, from the same numbers as `tf.random.stateless_uniform(alg="philox")`.
//
// Philox (Salmon et al., 2011) computes any part of its stream directly, so a backward pass draws its mask again.
#pragma once
#include "vectors.h"

class DropoutMask {
 public:
  static constexpr Index SLACK = 8 * LANES + 4;  // how many floats `factors` may write past its `count`

  // `seed` has two numbers. An element is dropped where its noise, in [0, 1), is below `rate`.
  DropoutMask(const std::int64_t* seed, float rate) : rate_(rate), factor_(1 / (1 - rate)) {
    // TensorFlow's key, and the high half of its counter, are what one more block makes of the seed.
    const std::uint64_t first = seed[0], second = seed[1];
    Block block[1] = {{first + Longs{}, (first >> 32) + Longs{}, second + Longs{}, (second >> 32) + Longs{}}};
    scramble(block, 0x3ec8f720, 0x02461e29);
    for (int word = 0; word < 4; word++) stream_[word] = block[0][word][0];
  }

  // Computes the factors, 0 or 1 / (1 - rate), of `count` elements from `first` on. Returns their start in `scratch`.
  const float* factors(Index first, Index count, float* scratch) const {
    constexpr int CHAINS = 2, COUNTERS = LANES / 2;  // independent chains hide the latency of a multiplication
    Longs counters;
    for (int lane = 0; lane < COUNTERS; lane++) counters[lane] = first / 4 + lane;
    for (float* to = scratch; to < scratch + first % 4 + count;) {
      Block blocks[CHAINS];
#pragma GCC unroll 2
      for (Block& block : blocks) {
        block = {counters, counters >> 32, stream_[2] + Longs{}, stream_[3] + Longs{}};
        counters += COUNTERS;
      }
      scramble(blocks, stream_[0], stream_[1]);
#pragma GCC unroll 2
      for (const Block& block : blocks) {
        const Vector even = Vector((block[0] & LOW) | block[2] << 32), odd = Vector((block[1] & LOW) | block[3] << 32);
        store(to, factors_of(interleave<0>(even, odd)));
        store(to + LANES, factors_of(interleave<LANES / 2>(even, odd)));
        to += 2 * LANES;
      }
    }
    return scratch + first % 4;
  }

 private:
  typedef std::uint64_t Longs __attribute__((vector_size(4 * LANES)));
  // For several counters, the four words of each, in the low halves of the lanes. The high halves may hold anything.
  struct Block {
    Longs words[4];
    const Longs& operator[](int word) const { return words[word]; }
  };
  static constexpr std::uint64_t LOW = 0xffffffff;

  static INLINE Longs wide_product(Longs x, std::uint64_t factor) {
#if defined(__AVX512F__)
    return Longs(_mm512_maskz_mul_epu32(0xff, __m512i(x), __m512i(factor + Longs{})));
#elif defined(__AVX2__)
    return Longs(_mm256_mul_epu32(__m256i(x), __m256i(factor + Longs{})));
#else
    return (x & LOW) * factor;
#endif
  }

  template <int COUNT>
  static INLINE void scramble(Block (&blocks)[COUNT], std::uint64_t first_key, std::uint64_t second_key) {
    Longs first = first_key + Longs{}, second = second_key + Longs{};
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++, first += 0x9e3779b9, second += 0xbb67ae85) {
#pragma GCC unroll 2
      for (Block& block : blocks) {
        const Longs a = wide_product(block[0], 0xd2511f53), b = wide_product(block[2], 0xcd9e8d57);
        block = {b >> 32 ^ (block[1] ^ first), b, a >> 32 ^ (block[3] ^ second), a};
      }
    }
  }

  INLINE Vector factors_of(Vector bits) const {
    const Vector uniform = Vector((Words(bits) & 0x7fffff) | 0x3f800000) - 1.f;
    return Vector((uniform >= rate_) & Integers(broadcast(factor_)));
  }

  float rate_, factor_;
  std::uint64_t stream_[4];  // the key, then the high half of the counter
};
