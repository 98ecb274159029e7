// The innermost loops of all floating-point matmuls: a tile of the result, with its sums in registers.
#pragma once
#include <algorithm>
#include <array>

#include "bfloat16.h"

constexpr int TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, PANEL = TILE_VECTORS * LANES;  // a tile fills the registers

// How the 32-bit words of the operands are multiplied. `BFloat16` is the other format.
struct Float32 {
  static INLINE Vector broadcast_word(const float* word) { return broadcast(*word); }
  static INLINE Vector dot(Vector a, Vector b, Vector sum) { return multiply_add(a, b, sum); }
};

// What is applied to each sum before it is stored: adding the result's old value, the bias, and a ReLU.
struct Epilogue {
  const float* bias = nullptr;
  bool relu = false, accumulates = false;

  // Returns the epilogue for the columns from `column` on.
  Epilogue from_column(Index column) const { return {bias ? bias + column : nullptr, relu, accumulates}; }

  // Returns the epilogue for one of several parts of the depth.
  Epilogue of_part(bool is_first, bool is_last) const {
    return {is_last ? bias : nullptr, is_last && relu, accumulates || !is_first};
  }

  // Stores `count` sums, which belong to `row` from `column` on.
  INLINE void finish(Vector sum, float* row, Index column, Index count = LANES) const {
    if (accumulates) sum += load(row + column, count);
    if (bias) sum += load(bias + column, count);
    store(row + column, relu ? ::relu(sum) : sum, count);
  }
};

// A right operand, in panels of `PANEL` columns. Its rows have to be readable in whole vectors.
struct Panels {
  const float* data;
  Index depth, columns, row_stride, panel_stride;

  static Panels packed(const float* data, Index depth, Index columns) {
    return {data, depth, columns, PANEL, depth * PANEL};
  }
  static Panels row_major(const float* data, Index depth, Index columns, Index row_stride) {
    return {data, depth, columns, row_stride, PANEL};
  }
};

// The rows of a left operand and of the result, as pointers. The elements of a left row lie `step` apart.
// The panels' first column is column `shift` of the result and of the bias.
struct Rows {
  float *const *left, *const *result;
  Index count, step = 1, shift = 0;
};

// Multiplies ROWS rows by the columns from `first` to `end`, which are whole panels or else one of VECTORS vectors.
template <class Format, int ROWS, int VECTORS>
void multiply_tiles(const Rows& rows, const Panels& right, Index first, Index end, const Epilogue& given) {
  const Epilogue epilogue = given;
  const Index step = rows.step, stride = right.row_stride, last = right.depth * step, shift = rows.shift;
  const float* left[ROWS];
  std::copy_n(rows.left, ROWS, left);
  for (Index column = first; column < end; column += PANEL) {
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++)
      for (int at = 0; at < VECTORS * LANES; at += LINE) __builtin_prefetch(rows.result[row] + shift + column + at, 1);
    Vector sums[ROWS][VECTORS] = {};
    const float* weights = right.data + column / PANEL * right.panel_stride;
#pragma GCC unroll 2
    for (Index inner = 0; inner != last; inner += step, weights += stride) {
      Vector loaded[VECTORS];
#pragma GCC unroll 4
      for (int vector = 0; vector < VECTORS; vector++) loaded[vector] = load(weights + vector * LANES);
#pragma GCC unroll 6
      for (int row = 0; row < ROWS; row++) {
        const Vector factor = Format::broadcast_word(left[row] + inner);
#pragma GCC unroll 4
        for (int vector = 0; vector < VECTORS; vector++)
          sums[row][vector] = Format::dot(factor, loaded[vector], sums[row][vector]);
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++) {
      float* target = rows.result[row];
#pragma GCC unroll 4
      for (int vector = 0; vector < VECTORS; vector++) {
        const Index at = column + vector * LANES;
        epilogue.finish(sums[row][vector], target, shift + at, vector + 1 < VECTORS ? LANES : end - at);
      }
    }
  }
}

// Returns a table of `multiply_tiles` for each number of rows and of vectors.
template <class Format, int... shape>
constexpr auto tile_kernels(std::integer_sequence<int, shape...>) {
  return std::array{multiply_tiles<Format, shape / TILE_VECTORS + 1, shape % TILE_VECTORS + 1>...};
}

// Returns how many of the `remaining` rows the next tile takes. Two even tiles are faster than a full and a small one.
constexpr Index next_tile(Index remaining, Index most) {
  if (remaining > 2 * most) return most;
  return remaining > most ? remaining / 2 : remaining;
}

// Multiplies rows by panels, tile by tile. Each sum runs through the depth in order.
template <class Format = Float32>
void multiply_rows(const Rows& rows, const Panels& right, const Epilogue& epilogue) {
  static constexpr auto kernels = tile_kernels<Format>(std::make_integer_sequence<int, TILE_ROWS * TILE_VECTORS>());
  const Index whole = right.columns / PANEL * PANEL, rest = right.columns - whole;
  for (Index row = 0, count; row < rows.count; row += count) {
    count = next_tile(rows.count - row, TILE_ROWS);
    const Rows tile{rows.left + row, rows.result + row, count, rows.step, rows.shift};
    const auto* of_height = &kernels[(count - 1) * TILE_VECTORS];
    if (whole) of_height[TILE_VECTORS - 1](tile, right, 0, whole, epilogue);
    if (rest) of_height[(rest - 1) / LANES](tile, right, whole, right.columns, epilogue);
  }
}
