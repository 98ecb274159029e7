// Views of any selection of rows and columns, and copies of them in the layout that a kernel reads.
#pragma once
#include <algorithm>
#include <memory>

#include "vectors.h"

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
  explicit Buffer(Index floats = 0) { reserve(floats); }
  float* data() const { return reinterpret_cast<float*>(lines_.get()); }

  // Makes room for `floats` floats, and returns `data()`. The content is lost if the buffer has to grow.
  float* reserve(Index floats) {
    if (floats > capacity_) {
      lines_.reset(new CacheLine[ceil_div(floats, LINE)]);
      capacity_ = floats;
    }
    return data();
  }

 private:
  struct alignas(64) CacheLine {
    float floats[LINE];
  };
  std::unique_ptr<CacheLine[]> lines_;
  Index capacity_ = 0;
};

// Copies a matrix into panels of `WIDTH` columns, or into one panel if `WIDTH` is 0.
// The rows of a panel lie `row_stride` apart, and are padded with zeros to whole vectors.
template <int WIDTH>
void pack_panels(const Matrix& from, float* to, Index row_stride, Index panel_stride) {
  const Index rows = from.rows.size, columns = from.columns.size;
  auto place = [&](Index column) {
    if constexpr (WIDTH > 0) return to + size_t(column) / WIDTH * panel_stride + size_t(column) % WIDTH;
    return to + column;
  };
  if (!rows || !columns) return;
  if (from.columns.is_dense()) {
    const Index ahead = columns > 64 ? 4 : 12;
    for (Index row = 0; row < rows; row++) {
      const float *source = from.at(row, 0), *later = from.at(std::min(row + ahead, rows - 1), 0);
      for (Index column = 0; column < columns; column += LANES) {
        __builtin_prefetch(later + column);
        store(place(column) + row * row_stride, load(source + column, columns - column));
      }
    }
  } else if (from.rows.is_dense()) {
    // Short columns are prefetched further ahead, to hide the same latency.
    const Index ahead = rows > 64 ? LANES : 2 * LANES;
    for (Index column = 0; column < columns; column += LANES) {
      const float *sources[LANES], *later[LANES];
      for (int lane = 0; lane < LANES; lane++) {
        sources[lane] = from.at(0, std::min(column + lane, columns - 1));
        later[lane] = from.at(0, std::min(column + ahead + lane, columns - 1));
      }
      const Integers is_inside = lanes_below(columns - column);
      float* target = place(column);
      for (Index row = 0; row < rows; row += LANES) {
        Vector square[LANES];
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) {
          __builtin_prefetch(later[lane] + row);
          square[lane] = load(sources[lane] + row, rows - row);
        }
        transpose(square);
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++)
          if (row + lane < rows) store(target + (row + lane) * row_stride, Vector(Integers(square[lane]) & is_inside));
      }
    }
  } else {
    for (Index row = 0; row < rows; row++)
      for (Index column = 0; column < round_up(columns, LANES); column++)
        place(column)[row * row_stride] = column < columns ? *from.at(row, column) : 0;
  }
}

// Copies a matrix into rows that lie `stride` apart, each padded with zeros to whole vectors.
inline void pack(const Matrix& from, float* to, Index stride) { pack_panels<0>(from, to, stride, 0); }
