// Matmul of a few rows, as in a step of decoding. Reading the right operand takes the time, so it is multiplied as it
// streams by, and never packed. Each sum has the same order as in a tile, and so the same result.
#pragma once
#include <type_traits>

#include "matrix.h"
#include "tiles.h"

// The most rows and columns. On more rows a tile is faster, since it loads fewer factors for its products.
constexpr Index FEW_ROWS = LANES > 8 ? 16 : 6, STREAMED_WIDTH = 512;

template <class Format>
class FewRows {
 public:
  // The left rows are words, padded with zeros to whole vectors. The rows or the columns of `right` have to be dense.
  static void multiply(const Rows& rows, const Matrix& right, const Epilogue& epilogue) {
    const Index width = right.columns.size;
    alignas(64) float sums[FEW_ROWS * STRIDE];
    for (Index row = 0; row < rows.count; row++) std::fill_n(sums + row * STRIDE, round_up(width, LANES), 0.f);
    (right.columns.is_dense() ? along_rows : along_columns)(rows, right, sums);
    for (Index row = 0; row < rows.count; row++)
      for (Index at = 0; at < width; at += LANES)
        epilogue.finish(load(sums + row * STRIDE + at), rows.result[row], at, width - at);
  }

 private:
  static constexpr int PARTS = std::is_same_v<Format, BFloat16> ? 2 : 1;  // the elements in a word
  static constexpr Index STRIDE = STREAMED_WIDTH + LINE;

  // Adds the products of COUNT words of each left row from `row` on, to one vector of its sums. HEIGHT rows take turns,
  // to hide the latency of an addition.
  template <int HEIGHT = 4, int COUNT>
  static INLINE void add_products(const Rows& rows, Index first, const Vector (&weights)[COUNT], float* sums,
                                  Index row = 0) {
    for (; row + HEIGHT <= rows.count; row += HEIGHT) {
      Vector held[HEIGHT];
#pragma GCC unroll 4
      for (int own = 0; own < HEIGHT; own++) held[own] = load(sums + (row + own) * STRIDE);
#pragma GCC unroll 16
      for (int word = 0; word < COUNT; word++)
#pragma GCC unroll 4
        for (int own = 0; own < HEIGHT; own++)
          held[own] =
              Format::dot(Format::broadcast_word(rows.left[row + own] + first + word), weights[word], held[own]);
#pragma GCC unroll 4
      for (int own = 0; own < HEIGHT; own++) store(sums + (row + own) * STRIDE, held[own]);
    }
    if constexpr (HEIGHT > 1) add_products<HEIGHT / 2>(rows, first, weights, sums, row);
  }

  // Reads several dense rows side by side.
  static void along_rows(const Rows& rows, const Matrix& right, float* sums) {
    constexpr int STREAMS = std::min(8, LANES), STEP = STREAMS / PARTS;
    static constexpr float ZEROS[STREAMED_WIDTH] = {};
    const Index depth = right.rows.size, width = right.columns.size;
    auto source = [&](Index word, int part) {
      const Index row = PARTS > 1 ? BFloat16::low_element(word) + part * LANES : word;
      return row < depth ? right.at(row, 0) : ZEROS;
    };
    for (Index first = 0; first < (PARTS > 1 ? BFloat16::words(depth) : depth); first += STEP) {
      const float *now[STREAMS], *next[STREAMS];
      for (int stream = 0; stream < STREAMS; stream++) {
        now[stream] = source(first + stream % STEP, stream / STEP);
        next[stream] = source(first + STEP + stream % STEP, stream / STEP);
      }
      for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
#pragma GCC unroll 8
        for (const float* row : next) __builtin_prefetch(row + at);
        Vector weights[STEP];
#pragma GCC unroll 8
        for (int word = 0; word < STEP; word++) {
          weights[word] = load(now[word] + at, count);
          if constexpr (PARTS > 1) weights[word] = Format::pair(weights[word], load(now[STEP + word] + at, count));
        }
        add_products(rows, first, weights, sums + at);
      }
    }
  }

  // Reads dense columns, as of a tied embedding, and transposes squares of them in the registers.
  static void along_columns(const Rows& rows, const Matrix& right, float* sums) {
    const Index depth = right.rows.size, width = right.columns.size;
    for (Index column = 0; column < width; column += LANES) {
      const float *now[LANES], *next[LANES];
      for (int lane = 0; lane < LANES; lane++) {
        now[lane] = right.at(0, std::min(column + lane, width - 1));
        next[lane] = right.at(0, std::min(column + LANES + lane, width - 1));
      }
      for (Index at = 0, count; (count = depth - at) > 0; at += PARTS * LANES) {
        Vector square[LANES];
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) {
          for (int ahead = 0; ahead < PARTS * LANES; ahead += LINE) __builtin_prefetch(next[lane] + at + ahead);
          square[lane] = PARTS > 1 ? BFloat16::load_group(now[lane] + at, count) : load(now[lane] + at, count);
        }
        transpose(square);
        add_products(rows, at / PARTS, square, sums + column);
      }
    }
  }
};
