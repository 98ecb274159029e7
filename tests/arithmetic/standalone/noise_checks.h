#pragma once
#include <array>

#include "checks.h"
#include "noise.h"

using PhiloxWords = std::array<std::uint32_t, 4>;

inline PhiloxWords plain_philox(PhiloxWords x, std::uint32_t first_key, std::uint32_t second_key) {
  for (int round = 0; round < 10; round++, first_key += 0x9e3779b9, second_key += 0xbb67ae85) {
    const std::uint64_t a = std::uint64_t(x[0]) * 0xd2511f53, b = std::uint64_t(x[2]) * 0xcd9e8d57;
    x = {std::uint32_t(b >> 32) ^ x[1] ^ first_key, std::uint32_t(b), std::uint32_t(a >> 32) ^ x[3] ^ second_key,
         std::uint32_t(a)};
  }
  return x;
}

// Returns the factor of dropout for one element, from its number in TensorFlow's stateless uniform noise.
inline double plain_dropout_factor(const std::int64_t* seed, float rate, Index element) {
  auto low = [](std::uint64_t x) { return std::uint32_t(x); };
  const PhiloxWords stream =
      plain_philox({low(seed[0]), low(seed[0] >> 32), low(seed[1]), low(seed[1] >> 32)}, 0x3ec8f720, 0x02461e29);
  const PhiloxWords bits =
      plain_philox({low(element / 4), low(element / 4 >> 32), stream[2], stream[3]}, stream[0], stream[1]);
  return bits[element % 4] % (1 << 23) < double(rate) * (1 << 23) ? 0 : 1 / (1. - rate);
}

CHECK_RESULT(dropout_masks) {
  const std::int64_t seed[] = {-123456789012345, 42};
  for (Index first : {Index(0), Index(7), (Index(1) << 34) - 50}) {
    const Index count = 203;
    Floats scratch = unwritten(count + DropoutMask::SLACK);
    const float* found = DropoutMask(seed, 0.3f).factors(first, count, scratch.data());
    Doubles expected;
    for (Index at = 0; at < count; at++) expected.push_back(plain_dropout_factor(seed, 0.3f, first + at));
    expect_close("the factors from " + std::to_string(first), {found, found + count}, expected);
  }
}
