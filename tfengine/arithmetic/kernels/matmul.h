// Matmul on any selection of rows and columns, so that padding and transposes cost nothing.
//
// A block of the right operand is packed and stays in the L2 cache, while the rows of the left one pass by in place.
// Each element is summed in one fixed order, whatever the number of threads and whatever else is in the batch.
#pragma once
#include "few_rows.h"
#include "matrix.h"
#include "threads.h"
#include "tiles.h"

constexpr Index BLOCK_DEPTH = 384, BLOCK_FLOATS = 1 << 16;  // a block fills half of the smallest usual L2 cache
constexpr Index STRIP_ROWS = 48, TASK_ROWS = 1536;

enum class Precision { FLOAT32, BFLOAT16 };

// Returns the size of the equal parts into which a depth is cut.
constexpr Index depth_of_block(Index depth) {
  return depth > BLOCK_DEPTH ? round_up(ceil_div(depth, ceil_div(depth, BLOCK_DEPTH)), 32) : std::max<Index>(depth, 1);
}

// Returns the most columns that a block of the right operand has.
constexpr Index width_of_block(Index depth) {
  return BLOCK_FLOATS / round_up(depth_of_block(depth), 32) / PANEL * PANEL;
}

// Returns the distance of packed panels. It has a spare line, so that their rows fall into different sets of the cache.
constexpr Index panel_stride(Index depth) { return round_up(depth, 32) * PANEL + LINE; }

inline Panels pack_block(const Matrix& block, float* to, Precision precision) {
  const Index depth = block.rows.size, columns = block.columns.size;
  Panels panels{to, depth, columns, PANEL, panel_stride(depth)};
  pack_panels<PANEL>(block, to, PANEL, panels.panel_stride);
  if (precision == Precision::FLOAT32) return panels;
  for (Index column = 0; column < columns; column += PANEL)
    BFloat16::narrow_panel(to + column / PANEL * panels.panel_stride, depth, std::min<Index>(PANEL, columns - column),
                           PANEL);
  panels.depth = BFloat16::words(depth);
  return panels;
}

// At most `STRIP_ROWS` rows of a left operand and of the result, as the innermost loops read them.
class Strip {
 public:
  // With `is_padded`, the rows are padded with zeros to whole vectors.
  Strip(const Matrix& left, const Matrix& result, Precision precision, bool is_padded) : count_(left.rows.size) {
    constexpr Index STRIDE = BLOCK_DEPTH + LINE;  // so that the rows of a tile lie in different sets of the cache
    thread_local Buffer copy(STRIP_ROWS * STRIDE);
    const Index depth = left.columns.size;
    const bool is_in_place = depth && left.columns.is_dense() && !is_padded;
    if (!is_in_place) pack(left, copy.data(), STRIDE);
    for (Index row = 0; row < count_; row++) {
      float *own_copy = copy.data() + row * STRIDE, *source = is_in_place ? left.at(row, 0) : own_copy;
      if (precision == Precision::BFLOAT16) BFloat16::narrow_row(source, depth, own_copy);
      left_[row] = precision == Precision::BFLOAT16 ? own_copy : source;
      result_[row] = result.at(row, 0);
    }
  }

  operator Rows() const { return {left_, result_, count_}; }

 private:
  float *left_[STRIP_ROWS], *result_[STRIP_ROWS];
  Index count_;
};

// Computes one of the blocks of `matmul`, on one thread. The columns of the result have to be dense.
inline void multiply_block(const Matrix& left, const Matrix& right, const Matrix& result, Epilogue epilogue,
                           Precision precision, bool streams) {
  thread_local Buffer packed(BLOCK_FLOATS + BLOCK_FLOATS / (32 * PANEL) * LINE);
  const Index depth = left.columns.size, part = depth_of_block(depth);
  const bool is_narrow = precision == Precision::BFLOAT16;
  for (Index inner = 0; inner < depth || inner == 0; inner += part) {
    const Matrix block{right.data, right.rows.part(inner, part), right.columns};
    const Epilogue now = epilogue.of_part(inner == 0, inner + part >= depth);
    auto strip = [&](Index row) {
      return Strip({left.data, left.rows.part(row, STRIP_ROWS), left.columns.part(inner, part)},
                   {result.data, result.rows.part(row, STRIP_ROWS), result.columns}, precision, streams);
    };
    if (streams) {
      (is_narrow ? FewRows<BFloat16>::multiply : FewRows<Float32>::multiply)(strip(0), block, now);
      continue;
    }
    const Panels panels = pack_block(block, packed.data(), precision);
    for (Index row = 0; row < left.rows.size; row += STRIP_ROWS)
      (is_narrow ? multiply_rows<BFloat16> : multiply_rows<Float32>)(strip(row), panels, now);
  }
}

// How a result is cut into tasks: `down` x `across` blocks, of `height` rows and `width` columns.
struct Blocks {
  Index down, across, height, width;

  // Large blocks copy less, and small ones balance the threads better. `wanted` is the least number of blocks.
  Blocks(Index rows, Index columns, Index most_rows, Index most_columns, Index wanted, Index panel = PANEL)
      : down(ceil_div(rows, most_rows)), across(ceil_div(columns, most_columns)) {
    const Index panels = ceil_div(columns, panel), threads = Threads::shared().count();
    for (Index more_down = down, more_across = across;;) {
      height = round_up(ceil_div(rows, more_down), TILE_ROWS);
      width = ceil_div(panels, more_across) * panel;
      down = ceil_div(rows, height);
      across = ceil_div(columns, width);
      const Index count = down * across;
      if (count >= wanted && (wanted < threads || count % threads == 0 || count > 8 * threads)) break;
      const bool has_rows_to_spare = height > (count < threads ? 2 : 4) * TILE_ROWS;
      if (width > panel && (2 * width > height || !has_rows_to_spare)) {
        more_across++;
      } else if (has_rows_to_spare) {
        more_down++;
      } else {
        break;
      }
    }
  }
};

constexpr Index LEAST_WORK = LANES > 8 ? 1 << 14 : 1 << 15;  // the multiply-adds of vectors that are worth a task

constexpr std::array<Axis, 3> SINGLE{Axis{1, 0}, Axis{1, 0}, Axis{1, 0}};  // the `batch` of one matmul

// Computes a batch of matmuls on all threads. `batch` has the offsets of each into the two operands and the result.
inline void matmul(Matrix left, Matrix right, Matrix result, Epilogue epilogue = {},
                   const std::array<Axis, 3>& batch = SINGLE, Precision precision = Precision::FLOAT32) {
  const Index rows = left.rows.size, columns = right.columns.size, depth = left.columns.size;
  const Index batch_size = batch[0].size, threads = Threads::shared().count();
  if (!rows || !columns || !batch_size) return;
  const Index work = (rows + 16) * ceil_div(columns, LANES) * (depth + 8);  // packing counts as 16 rows
  const bool streams = depth && rows <= FEW_ROWS && (right.columns.is_dense() || right.rows.is_dense());
  const Index tasks = streams || threads == 1 ? threads : 2 * threads;  // streaming is faster on wide blocks
  const Index wanted = std::min(ceil_div(tasks, batch_size), ceil_div(work, LEAST_WORK));
  const Blocks blocks(rows, columns, TASK_ROWS, streams ? STREAMED_WIDTH : width_of_block(depth), wanted);
  const Index count = blocks.down * blocks.across, height = blocks.height, width = blocks.width;
  in_parallel(batch_size * count, ceil_div(LEAST_WORK, work), [&](Index first, Index end) {
    for (Index task = first; task < end; task++) {
      const Index item = task / count, row = task % count / blocks.across * height,
                  column = task % blocks.across * width;
      multiply_block(
          {left.data + batch[0].at(item), left.rows.part(row, height), left.columns},
          {right.data + batch[1].at(item), right.rows, right.columns.part(column, width)},
          {result.data + batch[2].at(item), result.rows.part(row, height), result.columns.part(column, width)},
          epilogue.from_column(column), precision, streams);
    }
  });
}

// Like `matmul`, for a transposed left operand. That is copied once, and not again for each block of columns.
inline void matmul_of_transposed(const Matrix& left, const Matrix& right, const Matrix& result, Precision precision) {
  const Index rows = left.rows.size, depth = left.columns.size, part = depth_of_block(depth);
  if (!depth || right.columns.size <= width_of_block(depth)) return matmul(left, right, result, {}, SINGLE, precision);
  const Index stride = round_up(part, 2 * LINE) + LINE;
  const Buffer copy(rows * stride);
  for (Index inner = 0; inner < depth; inner += part) {
    const Axis summed = left.columns.part(inner, part);
    in_parallel(rows, round_up(chunk_size(part), STRIP_ROWS), [&](Index first, Index end) {
      pack({left.data, left.rows.part(first, end - first), summed}, copy.data() + first * stride, stride);
    });
    matmul({copy.data(), {rows, stride}, {summed.size, 1}}, {right.data, right.rows.part(inner, part), right.columns},
           result, {nullptr, false, inner > 0}, SINGLE, precision);
  }
}

// Writes the sum of all rows of `x` to `sums`.
inline void sum_rows(const Matrix& x, float* sums) {
  in_parallel(x.columns.size, round_up(chunk_size(x.rows.size), 128), [&](Index first, Index end) {
    std::fill(sums + first, sums + end, 0.f);
    for (Index row = 0; row < x.rows.size; row++) {
      const float* later = x.at(std::min(row + 8, x.rows.size - 1), 0);
      for (Index at = first; at < end; at += LINE) __builtin_prefetch(later + at);
      add_to(sums + first, x.at(row, first), end - first);
    }
  });
}
