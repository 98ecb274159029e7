// Matmul in 8-bit integers, for inference. ../quantization.py computes the same in plain ops.
//
// Both operands are cut into blocks along the depth, and each block is rounded with a scale of its own. So a row's
// result does not depend on the other rows. Trained Transformers have a few activations far above the rest, which would
// coarsen their block and magnify the rounding of their weights. These outliers are multiplied in float32.
#pragma once
#include <cmath>

#include "level1.h"
#include "matmul.h"
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace int8 {

constexpr Index BLOCK = 128;
// An outlier is more than this many times the root mean square of its row, so at most 1 in 25 numbers is one.
constexpr float OUTLIER_RATIO = 5;
// The depth is padded to groups of this many. A word holds the four elements that lie a quarter of a group apart.
constexpr Index GROUP = 4 * LANES;

// x86 multiplies unsigned by signed bytes. There are two ways to make one operand unsigned, and each adds a term that
// depends on the row alone, so that a sum can start without it.
enum class Signs {
  AS_GIVEN,
  OFFSET_WEIGHTS,  // each weight is stored plus 128
  // Without VNNI, the sum of two such products could overflow its 16 bits. So the row is stored as magnitudes and
  // masks, and a negative number inverts its weight's bits. That gives -weight - 1, and is faster than negating.
  INVERT_WEIGHTS,
};

// Returns `x`. Without this, GCC loads a weight again for each row, and delays additions until registers run out.
INLINE Integers in_register(Integers x) {
#if defined(__AVX2__)
  asm("" : "+v"(x));
#endif
  return x;
}

// `dot` adds the products of the four bytes of each word.
#if defined(__AVX512VNNI__)
constexpr Signs SIGNS = Signs::OFFSET_WEIGHTS;
constexpr int ROWS = 6, VECTORS = 4;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  return Integers(_mm512_dpbusd_epi32(__m512i(sum), __m512i(weights), __m512i(x)));
}
#elif defined(__AVX512BW__)
constexpr Signs SIGNS = Signs::INVERT_WEIGHTS;
constexpr int ROWS = 5, VECTORS = 4;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  return sum + Integers(_mm512_madd_epi16(_mm512_maddubs_epi16(__m512i(x), __m512i(weights)), _mm512_set1_epi16(1)));
}
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
constexpr Signs SIGNS = Signs::OFFSET_WEIGHTS;
constexpr int ROWS = 6, VECTORS = 2;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  return Integers(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(weights), __m256i(x)));
}
#elif defined(__AVX2__) && !defined(__AVX512F__)
constexpr Signs SIGNS = Signs::INVERT_WEIGHTS;
constexpr int ROWS = 4, VECTORS = 2;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  return in_register(
      sum + Integers(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(x), __m256i(weights)), _mm256_set1_epi16(1))));
}
#elif defined(__aarch64__)
constexpr Signs SIGNS = Signs::AS_GIVEN;
constexpr int ROWS = 5, VECTORS = 4;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  const int8x16_t a = vreinterpretq_s8_s32(x), b = vreinterpretq_s8_s32(weights);
#if defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sum, a, b);
#else
  return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
}
#else
constexpr Signs SIGNS = Signs::OFFSET_WEIGHTS;
constexpr int ROWS = 2, VECTORS = 2;
INLINE Integers dot(Integers x, Integers weights, Integers sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (Integers(Words(x) << shift) >> 24) * Integers(Words(weights) << shift >> 24);
  return sum;
}
#endif

constexpr bool INVERTS = SIGNS == Signs::INVERT_WEIGHTS;
constexpr int OFFSET = SIGNS == Signs::OFFSET_WEIGHTS ? 128 : 0;
constexpr int WIDTH = VECTORS * LANES;

// Returns the larger magnitude of each pair, or NaN if one is NaN. `most` is not negative.
INLINE Vector larger_magnitude(Vector x, Vector most) {
  const Integers magnitude = Integers(x) & 0x7fffffff;
  return Vector(magnitude > Integers(most) ? magnitude : Integers(most));
}

// Returns what a block with this largest magnitude is multiplied by, to fill [-127, 127].
INLINE Vector inverse_scale(Vector most) { return 127.f / larger(broadcast(1e-30f), most); }

// Rounds four vectors to bytes, ties to even, and joins them lane by lane. `part(index)` returns each, scaled.
template <typename Part>
INLINE Words join_bytes(const Part& part) {
  Words word{};
#pragma GCC unroll 4
  for (int byte = 0; byte < 4; byte++) {
    const Vector scaled = smaller(part(byte), broadcast(127));  // also keeps the product from fusing with the sum
    word |= (Words(scaled + float(3 << 22)) & 255) << 8 * byte;
  }
  return word;
}

// A right operand. Each panel has, block by block, a row of scales and then the rows of words.
// The floats that it is made from have to outlive it.
class Weights {
 public:
  const Index depth, columns, panel_size;

  explicit Weights(const Matrix& x)
      : depth(x.rows.size),
        columns(x.columns.size),
        panel_size((ceil_div(depth, BLOCK) + round_up(depth, GROUP) / 4) * WIDTH),
        panels_(ceil_div(columns, WIDTH) * panel_size),
        floats_(x),
        copied_rows_(depth) {
    in_parallel(ceil_div(columns, WIDTH), chunk_size(depth * WIDTH), [&](Index first, Index end) {
      for (Index index = first; index < end; index++) {
        float* to = panels_.data() + index * panel_size;
        for (Index row = 0; row < depth; row += BLOCK)
          to = quantize({x.data, x.rows.part(row, BLOCK), x.columns.part(index * WIDTH, WIDTH)}, to);
      }
    });
  }

  const float* panel(Index column) const { return panels_.data() + column / WIDTH * panel_size; }

  // Returns a row in float32. One that is not dense is copied once, as outliers keep to the same few rows.
  const float* float_row(Index row) const {
    if (floats_.columns.is_dense()) return floats_.at(row, 0);
    std::lock_guard lock(mutex_);
    Buffer& copy = copied_rows_[row];
    if (!copy.data()) {
      float* to = copy.reserve(columns);
      for (Index column = 0; column < columns; column++) to[column] = *floats_.at(row, column);
    }
    return copy.data();
  }

 private:
  // Writes one block of a panel, and returns its end.
  static float* quantize(const Matrix& block, float* to) {
    float copy[BLOCK * WIDTH] = {};
    pack(block, copy, WIDTH);
    const Index words = round_up(block.rows.size, GROUP) / 4;
    for (int at = 0; at < WIDTH; at += LANES) {
      Vector most{};
      for (Index row = 0; row < block.rows.size; row++) most = larger_magnitude(load(copy + row * WIDTH + at), most);
      store(to + at, most / 127.f);
      const Vector inverse = inverse_scale(most);
      for (Index word = 0; word < words; word++) {
        const float* first = copy + (word / LANES * GROUP + word % LANES) * WIDTH + at;
        const Words bytes = join_bytes([&](int byte) { return load(first + byte * LANES * WIDTH) * inverse; });
        store(to + (1 + word) * WIDTH + at, Vector(bytes ^ OFFSET * 0x01010101u));
      }
    }
    return to + (1 + words) * WIDTH;
  }

  Buffer panels_;
  Matrix floats_;
  mutable std::mutex mutex_;
  mutable std::vector<Buffer> copied_rows_;
};

// A block of a left row has its scale, the start of its sums, the words of its bytes, and perhaps those of their masks.
constexpr Index WORDS = BLOCK / 4, BLOCK_SIZE = 2 + (INVERTS ? 2 : 1) * WORDS;

constexpr Index row_size(Index depth) { return ceil_div(depth, BLOCK) * BLOCK_SIZE; }

INLINE float largest_magnitude(const float* x, Index size) {
  Vector magnitudes{};
  for (Index at = 0; at < size; at += LANES) magnitudes = larger_magnitude(load(x + at, size - at), magnitudes);
  return reduce_lanes(magnitudes, [](Vector a, Vector b) { return larger_magnitude(a, b); });
}

// Writes the blocks of a row, with zeros for its outliers. Their positions are appended to `outliers`.
inline void quantize_row(const float* row, Index depth, float* to, std::vector<Index>& outliers) {
  const float limit = OUTLIER_RATIO * std::sqrt(level1::dot(row, row, depth) / depth);
  float others[BLOCK];
  for (Index first = 0, size; (size = std::min(BLOCK, depth - first)) > 0; first += BLOCK, to += BLOCK_SIZE) {
    const float* x = row + first;
    float most = largest_magnitude(x, size);
    if (most > limit) {
      for (Index at = 0; at < size; at += LANES) {
        const Vector values = load(x + at, size - at);
        const Integers is_outlier = larger_magnitude(values, Vector{}) > limit;
        store(others + at, is_outlier ? Vector{} : values);
        for (unsigned bits = bits_of_mask(is_outlier); bits; bits &= bits - 1)
          outliers.push_back(first + at + __builtin_ctz(bits));
      }
      most = largest_magnitude(x = others, size);
    }
    const Vector inverse = inverse_scale(broadcast(most));
    Integers sums{};
    for (Index group = 0; group < size; group += GROUP) {
      const Words bytes = join_bytes([&](int byte) {
        const Index at = group + byte * LANES;
        return at < size ? load(x + at, size - at) * inverse : Vector{};
      });
      typedef std::int8_t Bytes __attribute__((vector_size(4 * LANES)));
      const Bytes masks = Bytes(bytes) < 0;
      const Integers stored = Integers(INVERTS ? (Bytes(bytes) ^ masks) - masks : Bytes(bytes));
      store(to + 2 + group / 4, Vector(stored));
      if (INVERTS) store(to + 2 + WORDS + group / 4, Vector(masks));
      // What a weight of 0 would give.
      sums = dot(stored, INVERTS ? Integers(masks) : Integers(OFFSET * 0x01010101u + Words{}), sums);
    }
    std::int32_t start = 0;
    for (int lane = 0; lane < LANES; lane++) start -= sums[lane];
    to[0] = most / 127.f;
    std::memcpy(to + 1, &start, sizeof start);
  }
}

// A row of the result. If it `has_outliers`, it already holds their products.
struct Target {
  float* row;
  bool has_outliers;
};

// Multiplies HEIGHT quantised rows by the panel that starts at `column`.
template <int HEIGHT>
void multiply_tile(const float* header, const Weights& right, Index column, const Target* result,
                   const Epilogue given) {
  const Index stride = row_size(right.depth);
  const float* weights = right.panel(column);
  const Index width = std::min<Index>(WIDTH, right.columns - column);
#pragma GCC unroll 6
  for (int row = 0; row < HEIGHT; row++)
    for (int at = 0; at < WIDTH; at += LINE) __builtin_prefetch(result[row].row + column + at, 1);
  float totals[HEIGHT][WIDTH];
#pragma GCC unroll 24
  for (int place = 0; place < HEIGHT * VECTORS; place++)
    store(totals[place / VECTORS] + place % VECTORS * LANES, Vector{});
  for (Index depth = right.depth; depth > 0; depth -= BLOCK, header += BLOCK_SIZE) {
    const float *scales = weights, *left = header + 2, *end = left + round_up(std::min(BLOCK, depth), GROUP) / 4;
    Integers sums[HEIGHT][VECTORS];
#pragma GCC unroll 24
    for (int place = 0; place < HEIGHT * VECTORS; place++)
      sums[place / VECTORS][place % VECTORS] = broadcast_bits(header + place / VECTORS * stride + 1);
    weights += WIDTH;
    for (; left != end; left++, weights += WIDTH) {
      Integers loaded[VECTORS];
#pragma GCC unroll 4
      for (int vector = 0; vector < VECTORS; vector++)
        loaded[vector] = in_register(Integers(load(weights + vector * LANES)));
#pragma GCC unroll 6
      for (int row = 0; row < HEIGHT; row++) {
        const Integers x = broadcast_bits(left + row * stride);
        const Integers mask = INVERTS ? broadcast_bits(left + row * stride + WORDS) : Integers{};
#pragma GCC unroll 4
        for (int vector = 0; vector < VECTORS; vector++)
          sums[row][vector] = dot(x, loaded[vector] ^ mask, sums[row][vector]);
      }
    }
#pragma GCC unroll 24
    for (int place = 0; place < HEIGHT * VECTORS; place++) {
      const int row = place / VECTORS, at = place % VECTORS * LANES;
      const Vector sum = __builtin_convertvector(in_register(sums[row][place % VECTORS]), Vector);
      store(totals[row] + at, multiply_add(sum, load(scales + at) * header[row * stride], load(totals[row] + at)));
    }
    asm("" : : "r"(totals) : "memory");  // they stay in memory, as the integers need the registers
  }
#pragma GCC unroll 6
  for (int row = 0; row < HEIGHT; row++) {
    const Epilogue epilogue{given.bias, given.relu, result[row].has_outliers};
#pragma GCC unroll 4
    for (int at = 0; at < WIDTH; at += LANES)
      if (at < width) epilogue.finish(load(totals[row] + at), result[row].row, column + at, width - at);
  }
}

template <int... height>
constexpr auto tile_kernels(std::integer_sequence<int, height...>) {
  return std::array{multiply_tile<height + 1>...};
}

// Computes a matmul on all threads. The columns of `left` and of `result` have to be dense.
// The epilogue cannot accumulate.
inline void matmul(const Matrix& left, const Weights& right, const Matrix& result, const Epilogue& epilogue = {}) {
  static constexpr auto kernels = tile_kernels(std::make_integer_sequence<int, ROWS>());
  const Index rows = left.rows.size, stride = row_size(right.depth);
  if (!rows || !right.columns) return;
  const Buffer quantized(rows * stride);
  std::vector<Target> targets(rows);
  in_parallel(rows, chunk_size(right.depth + right.columns / 8), [&](Index first, Index end) {
    std::vector<Index> outliers;
    for (Index row = first; row < end; row++, outliers.clear()) {
      float *x = left.at(row, 0), *sums = result.at(row, 0);
      quantize_row(x, right.depth, quantized.data() + row * stride, outliers);
      targets[row] = {sums, !outliers.empty()};
      if (!outliers.empty()) std::fill_n(sums, right.columns, 0.f);
      for (Index inner : outliers) level1::axpy(x[inner], right.float_row(inner), sums, right.columns);
    }
  });
  // A task's rows stay in the L2 cache, and a panel in the L1 cache.
  const Index height = round_up(ceil_div(rows, ceil_div(rows * stride + 1, BLOCK_FLOATS / 2)), ROWS);
  const Index width = ceil_div(LEAST_WORK, (height + 8) * (right.depth / 4 + 8) * VECTORS) * WIDTH,
              across = ceil_div(right.columns, width);
  const Index tasks = ceil_div(rows, height) * across;
  in_parallel(tasks, ceil_div(tasks, 8 * Threads::shared().count()), [&](Index first, Index end) {
    for (Index task = first; task < end; task++) {
      const Index top = task / across * height, bottom = std::min(rows, top + height), start = task % across * width;
      for (Index column = start; column < std::min(right.columns, start + width); column += WIDTH)
        for (Index row = top, count; row < bottom; row += count) {
          count = next_tile(bottom - row, ROWS);
          kernels[count - 1](quantized.data() + row * stride, right, column, &targets[row], epilogue);
        }
    }
  });
}

}  // namespace int8
