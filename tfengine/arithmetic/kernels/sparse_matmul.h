// Matmul that skips the zeros of its left operand, as the output of a ReLU and its gradient have them.
//
// It adds the other terms in the order of `matmul`. With a finite right operand both give the same numbers, so the
// choice between them may depend on the batch.
#pragma once
#include "matmul.h"

namespace sparse {

// A slice of the right operand stays in the L1 cache. Each factor that is not 0 adds one row of it to the registers.
constexpr int WIDTH = (LANES > 8 ? 12 : 8) * LANES, DEPTH = LANES > 8 ? 32 : 64;
constexpr int GRAIN = 4 * LANES;  // a narrower slice is padded to a multiple of this
constexpr Index ROWS = 384;

using Bits = std::uint64_t;

// Returns a bit for each of at most `DEPTH` floats, which is set unless the float is 0.
INLINE Bits nonzero_bits(const float* x, Index count) {
  Bits bits = 0;
  for (Index at = 0; at < count; at += LANES) bits |= Bits(bits_of_mask(load(x + at, count - at) != 0)) << at;
  return bits;
}

// Returns whether `matmul` below is faster than the dense one, judging by a sample of the left operand.
inline bool is_faster(const Matrix& left, Index columns) {
  constexpr Index SAMPLES = 512;
  constexpr double MOST_DENSITY = 0.6;
  if (left.rows.size < 96 || left.columns.size < 2 * DEPTH || columns < 128) return false;
  Index nonzeros = 0;
  for (Index sample = 0; sample < SAMPLES; sample++) {
    nonzeros += *left.at(sample / 8 * 8 * left.rows.size / SAMPLES, sample * 7919 % left.columns.size) != 0;
    if (sample == 31 && nonzeros == 32) return false;  // most operands have no zeros at all
  }
  return nonzeros * round_up(columns, GRAIN) < MOST_DENSITY * SAMPLES * columns;
}

// Multiplies rows of `DEPTH` factors by VECTORS vectors of a slice, and adds that to their `totals`, of `WIDTH` floats.
template <int VECTORS>
void multiply_slice(Index rows, const float* factors, const Bits* nonzeros, const float* slice, float* totals,
                    bool is_first) {
  for (Index row = 0; row < rows; row++, factors += DEPTH, totals += WIDTH) {
    Vector sums[VECTORS];
#pragma GCC unroll 12
    for (int vector = 0; vector < VECTORS; vector++) sums[vector] = is_first ? Vector{} : load(totals + vector * LANES);
    for (Bits bits = nonzeros[row]; bits; bits &= bits - 1) {
      const Index inner = __builtin_ctzll(bits);
      const Vector factor = broadcast(factors[inner]);
      const float* weights = slice + inner * WIDTH;
#pragma GCC unroll 12
      for (int vector = 0; vector < VECTORS; vector++)
        sums[vector] = multiply_add(factor, load(weights + vector * LANES), sums[vector]);
    }
#pragma GCC unroll 12
    for (int vector = 0; vector < VECTORS; vector++) store(totals + vector * LANES, sums[vector]);
  }
}

// Finishes rows of `WIDTH` totals, and writes them to `result`, whose rows or columns are dense.
inline void store_totals(float* totals, const Matrix& result, const Epilogue& epilogue) {
  const bool is_transposed = !result.columns.is_dense();
  const Matrix target = is_transposed ? result.transposed() : result;
  const Index rows = target.rows.size, columns = target.columns.size, stride = is_transposed ? ROWS : WIDTH;
  if (is_transposed) {
    thread_local Buffer transposed(WIDTH * ROWS);
    pack({totals, {rows, 1}, {columns, WIDTH}}, transposed.data(), ROWS);
    totals = transposed.data();
  }
  for (Index row = 0; row < rows; row++) {
    float *to = target.at(row, 0), *later = target.at(std::min(row + 8, rows - 1), 0);
    for (Index at = 0; at < columns; at += LANES) {
      __builtin_prefetch(later + at, 1);
      epilogue.finish(load(totals + row * stride + at), to, at, columns - at);
    }
  }
}

// Returns the width of the slices into which `columns` are cut. They are even, as a narrow one is slower.
constexpr Index slice_width(Index columns) { return round_up(ceil_div(columns, ceil_div(columns, WIDTH)), GRAIN); }

// Computes a matmul of at most `ROWS` rows on one thread.
inline void multiply_block(const Matrix& left, const Matrix& right, const Matrix& result, const Epilogue& epilogue) {
  thread_local Buffer factors(ROWS * BLOCK_DEPTH + BLOCK_DEPTH / DEPTH * LINE), totals(ROWS * WIDTH);
  alignas(64) float slice[DEPTH * WIDTH] = {};
  Bits nonzeros[BLOCK_DEPTH / DEPTH][ROWS];
  const Index rows = left.rows.size, part = depth_of_block(left.columns.size), stride = rows * DEPTH + LINE;
  for (Index inner = 0; inner < left.columns.size; inner += part) {
    const Axis summed = left.columns.part(inner, part);
    pack_panels<DEPTH>({left.data, left.rows, summed}, factors.data(), DEPTH, stride);
    for (Index at = 0; at < summed.size; at += DEPTH)
      for (Index row = 0; row < rows; row++)
        nonzeros[at / DEPTH][row] =
            nonzero_bits(factors.data() + at / DEPTH * stride + row * DEPTH, summed.part(at, DEPTH).size);
    const Epilogue now = epilogue.of_part(inner == 0, inner + part >= left.columns.size);
    for (Index column = 0, width = slice_width(right.columns.size); column < right.columns.size; column += width) {
      const Axis columns = right.columns.part(column, width);
      const auto multiply = columns.size <= GRAIN       ? multiply_slice<4>
                            : columns.size <= 2 * GRAIN ? multiply_slice<8>
                                                        : multiply_slice<WIDTH / LANES>;
      for (Index at = 0; at < summed.size; at += DEPTH) {
        pack({right.data, right.rows.part(inner + at, summed.part(at, DEPTH).size), columns}, slice, WIDTH);
        multiply(rows, factors.data() + at / DEPTH * stride, nonzeros[at / DEPTH], slice, totals.data(), at == 0);
      }
      store_totals(totals.data(), {result.data, result.rows, result.columns.part(column, width)},
                   now.from_column(column));
    }
  }
}

// Computes a matmul on all threads. No axis may be empty. The result may be transposed, but then has no bias.
inline void matmul(const Matrix& left, const Matrix& right, const Matrix& result, const Epilogue& epilogue = {}) {
  const Index columns = right.columns.size, threads = Threads::shared().count();
  const Blocks blocks(left.rows.size, columns, ROWS, columns, threads, slice_width(columns));
  Threads::shared().run(blocks.down * blocks.across, [&](Index task) {
    const Index row = task / blocks.across * blocks.height, column = task % blocks.across * blocks.width;
    sparse::multiply_block(
        {left.data, left.rows.part(row, blocks.height), left.columns},
        {right.data, right.rows, right.columns.part(column, blocks.width)},
        {result.data, result.rows.part(row, blocks.height), result.columns.part(column, blocks.width)},
        epilogue.from_column(column));
  });
}

}  // namespace sparse
