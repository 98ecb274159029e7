// Matmul on any selection of rows and columns, so that padding and transposes cost nothing.
//
// Each element is summed in one fixed order, whatever the number of threads and whatever else is in the batch.
#pragma once
#include <array>
#include <memory>

#include "threads.h"

constexpr int TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, PANEL = TILE_VECTORS * LANES;  // a tile fills the registers
constexpr Index BLOCK_ROWS = 288, BLOCK_DEPTH = 384;                                      // a block fits the L2 cache

// The positions of the elements along an axis: at `offsets` or, without them, `stride` apart.
struct Axis {
  Index size, stride;
  const Index* offsets = nullptr;
  Index start = 0;

  Index at(Index index) const { return offsets ? offsets[index] : start + index * stride; }
  bool is_dense() const { return size < 2 || (!offsets && stride == 1); }
  Axis part(Index first, Index count) const {
    return {std::min(count, size - first), stride, offsets ? offsets + first : nullptr, start + first * stride};
  }
};

struct Matrix {
  float* data;
  Axis rows, columns;

  static Matrix dense(float* data, Index rows, Index columns) { return {data, {rows, columns}, {columns, 1}}; }
  Matrix transposed() const { return {data, columns, rows}; }
  float* at(Index row, Index column) const { return data + rows.at(row) + columns.at(column); }
};

// Uninitialised floats, aligned for vectors.
class Buffer {
 public:
  explicit Buffer(Index floats) : vectors_(new Vector[ceil_div(floats, LANES)]) {}
  float* data() const { return reinterpret_cast<float*>(vectors_.get()); }

 private:
  std::unique_ptr<Vector[]> vectors_;
};

// Copies a matrix into rows that lie `stride` apart, each padded with zeros to whole vectors.
inline void pack(Matrix from, float* to, Index stride) {
  const Index rows = from.rows.size, columns = from.columns.size;
  if (from.columns.is_dense()) {
    for (Index row = 0; row < rows; row++) {
      const float *source = from.at(row, 0), *later = from.at(std::min(row + 8, rows - 1), 0);
      for (Index column = 0; column < columns; column += LANES) {
        __builtin_prefetch(later + column);
        store(to + row * stride + column, load(source + column, columns - column));
      }
    }
  } else if (from.rows.is_dense()) {
    for (Index column = 0; column < columns; column += LANES) {
      const float *sources[LANES], *later[LANES];
      for (int lane = 0; lane < LANES; lane++) {
        sources[lane] = column + lane < columns ? from.at(0, column + lane) : nullptr;
        later[lane] = from.at(0, std::min(column + LANES + lane, columns - 1));
      }
      for (Index row = 0; row < rows; row += LANES) {
        Vector square[LANES];
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) {
          __builtin_prefetch(later[lane] + row, 0, 2);
          square[lane] = sources[lane] ? load(sources[lane] + row, rows - row) : Vector{};
        }
        transpose(square);
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++)
          if (row + lane < rows) store(to + (row + lane) * stride + column, square[lane]);
      }
    }
  } else {
    for (Index row = 0; row < rows; row++)
      for (Index column = 0; column < ceil_div(columns, LANES) * LANES; column++)
        to[row * stride + column] = column < columns ? *from.at(row, column) : 0;
  }
}

// What is applied to each sum before it is stored: adding the result's old value, the bias, and a ReLU.
struct Epilogue {
  const float* bias = nullptr;
  bool relu = false, accumulates = false;
};

// Some columns of the right operand, packed `PANEL` floats to a row.
struct Panel {
  const float* data;
  Index depth, first_column, columns;
};

// The innermost kernel: multiplies ROWS rows by VECTORS vectors of a panel's columns, with all sums in registers.
template <int ROWS, int VECTORS>
void multiply_tile(float* const* left, const Panel& right, Vector (*tile)[TILE_VECTORS]) {
  Vector sums[ROWS][VECTORS] = {};
  const float* left_rows[ROWS];
  std::copy_n(left, ROWS, left_rows);
  const Vector* weights = reinterpret_cast<const Vector*>(right.data);
  for (Index inner = 0, depth = right.depth; inner < depth; inner++, weights += TILE_VECTORS) {
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++) {
      Vector factor = broadcast(left_rows[row][inner]);
#pragma GCC unroll 4
      for (int vector = 0; vector < VECTORS; vector++)
        sums[row][vector] = multiply_add(factor, weights[vector], sums[row][vector]);
    }
  }
#pragma GCC unroll 24
  for (int place = 0; place < ROWS * VECTORS; place++)
    tile[place / VECTORS][place % VECTORS] = sums[place / VECTORS][place % VECTORS];
}

// Returns a table of `multiply_tile` for each number of rows and of vectors.
template <int... shape>
constexpr auto tile_kernels(std::integer_sequence<int, shape...>) {
  return std::array{multiply_tile<shape / TILE_VECTORS + 1, shape % TILE_VECTORS + 1>...};
}

// Multiplies rows, given as pointers, by one panel, tile by tile.
inline void multiply_rows(Index rows, float* const* left, const Panel& right, float* const* result, Epilogue epilogue) {
  static constexpr auto tiles = tile_kernels(std::make_integer_sequence<int, TILE_ROWS * TILE_VECTORS>());
  const Index first = right.first_column, end = first + right.columns;
  for (Index row = 0, count; row < rows; row += count) {
    count = rows - row;
    if (count > 2 * TILE_ROWS) {
      count = TILE_ROWS;
    } else if (count > TILE_ROWS) {
      count /= 2;  // two even tiles are faster than a full one and a small one
    }
    for (Index place = row; place < row + count; place++)
      for (Index column = first; column < end; column += 16) __builtin_prefetch(result[place] + column, 1);
    Vector tile[TILE_ROWS][TILE_VECTORS];
    tiles[(count - 1) * TILE_VECTORS + (right.columns - 1) / LANES](left + row, right, tile);
    for (Index place = 0; place < count; place++) {
      float* target = result[row + place];
      for (Index column = first, vector = 0; column < end; column += LANES) {
        Vector sum = tile[place][vector++];
        if (epilogue.accumulates) sum += load(target + column, end - column);
        if (epilogue.bias) sum += load(epilogue.bias + column, end - column);
        store(target + column, epilogue.relu ? relu(sum) : sum, end - column);
      }
    }
  }
}

// Computes a matmul of at most `BLOCK_ROWS` rows on one thread. The columns of the result have to be dense.
inline void multiply_block(const Matrix& left, const Matrix& right, const Matrix& result, Epilogue epilogue) {
  constexpr Index STRIDE = BLOCK_DEPTH + 16;  // so that the rows of a tile lie in different sets of the cache
  thread_local Buffer left_copy(BLOCK_ROWS * STRIDE), right_copy(BLOCK_DEPTH * PANEL);
  const Index rows = left.rows.size, depth = left.columns.size;
  const Index part = depth > BLOCK_DEPTH ? ceil_div(depth, ceil_div(depth, BLOCK_DEPTH) * 16) * 16 : BLOCK_DEPTH;
  float *left_rows[BLOCK_ROWS], *result_rows[BLOCK_ROWS];
  for (Index row = 0; row < rows; row++) result_rows[row] = result.at(row, 0);
  for (Index inner = 0; inner < depth || inner == 0; inner += part) {
    Matrix piece{left.data, left.rows, left.columns.part(inner, part)};
    bool is_copied = !piece.columns.is_dense() || !depth;
    if (is_copied && depth) pack(piece, left_copy.data(), STRIDE);
    for (Index row = 0; row < rows; row++)
      left_rows[row] = is_copied ? left_copy.data() + row * STRIDE : piece.at(row, 0);
    Epilogue now = inner + part >= depth ? epilogue : Epilogue{};
    now.accumulates = inner > 0;
    for (Index column = 0; column < right.columns.size; column += PANEL) {
      Matrix panel{right.data, right.rows.part(inner, part), right.columns.part(column, PANEL)};
      if (depth) pack(panel, right_copy.data(), PANEL);
      multiply_rows(rows, left_rows, {right_copy.data(), panel.rows.size, column, panel.columns.size}, result_rows,
                    now);
    }
  }
}

// Computes a batch of matmuls on all threads. `batch` has the offsets of each into the two operands and the result.
inline void matmul(Matrix left, Matrix right, Matrix result, Epilogue epilogue = {},
                   const std::array<Axis, 3>& batch = {Axis{1, 0}, Axis{1, 0}, Axis{1, 0}}) {
  const Index rows = left.rows.size, columns = right.columns.size, panels = ceil_div(columns, PANEL);
  const Index batch_size = batch[0].size, threads = Threads::shared().count();
  if (!rows || !columns || !batch_size) return;
  // Large blocks copy less, and small ones balance the threads better. The result is cut into `down` x `across` blocks.
  const Index work = (rows + 8) * ceil_div(columns, LANES) * (left.columns.size + 8), least_work = 1 << 16;
  const Index wanted = threads == 1 ? 1 : std::min(ceil_div(4 * threads, batch_size), ceil_div(work, least_work));
  Index down = ceil_div(rows, BLOCK_ROWS), across = 1;
  while (down * across < wanted) {
    if (across < panels && columns / across > rows / down) {
      do across++;
      while (panels % across && panels < 4 * across);
    } else if (rows / down > 4 * TILE_ROWS) {
      down++;
    } else {
      break;
    }
  }
  const Index height = ceil_div(rows, down * TILE_ROWS) * TILE_ROWS, width = ceil_div(panels, across) * PANEL;
  down = ceil_div(rows, height);
  across = ceil_div(columns, width);
  in_parallel(batch_size * down * across, ceil_div(least_work, work), [&](Index first, Index end) {
    for (Index task = first; task < end; task++) {
      Index item = task / (down * across), row = task / across % down * height, column = task % across * width;
      multiply_block(
          {left.data + batch[0].at(item), left.rows.part(row, height), left.columns},
          {right.data + batch[1].at(item), right.rows, right.columns.part(column, width)},
          {result.data + batch[2].at(item), result.rows.part(row, height), result.columns.part(column, width)},
          {epilogue.bias ? epilogue.bias + column : nullptr, epilogue.relu});
    }
  });
}

// Writes the sum of all rows of `x` to `sums`.
inline void sum_rows(const Matrix& x, float* sums) {
  in_parallel(x.columns.size, ceil_div(chunk_size(x.rows.size), 256) * 256, [&](Index first, Index end) {
    std::fill(sums + first, sums + end, 0.f);
    for (Index row = 0; row < x.rows.size; row++) add_to(sums + first, x.at(row, first), end - first);
  });
}

// A right operand that is packed once, for many small matmuls.
class PackedMatrix {
 public:
  explicit PackedMatrix(const Matrix& x)
      : depth_(x.rows.size), columns_(x.columns.size), panels_(depth_ * ceil_div(columns_, PANEL) * PANEL) {
    in_parallel(columns_, ceil_div(chunk_size(depth_), PANEL) * PANEL, [&](Index first, Index end) {
      for (Index column = first; column < end; column += PANEL)
        pack({x.data, x.rows, x.columns.part(column, PANEL)}, panels_.data() + column * depth_, PANEL);
    });
  }

  // Multiplies rows by this matrix. Alternating `backwards` starts each call with the panels still in the CPU's cache.
  void matmul(Index rows, float* const* left, float* const* result, Epilogue epilogue, bool backwards) const {
    for (Index index = 0, count = ceil_div(columns_, PANEL); index < count; index++) {
      Index column = (backwards ? count - 1 - index : index) * PANEL;
      Panel panel{panels_.data() + column * depth_, depth_, column, std::min<Index>(PANEL, columns_ - column)};
      multiply_rows(rows, left, panel, result, epilogue);
    }
  }

 private:
  Index depth_, columns_;
  Buffer panels_;
};
