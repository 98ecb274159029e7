// Normalisation of each column over the rows, as batch norm does: the moments, and the affine map that applies them.
#pragma once
#include "threads.h"

// The shape [matrices, rows, width]. Statistics are [matrices, width].
//
// Each matrix is cut into chunks of rows, whose sums are added in order. A result therefore depends neither on the
// threads, nor on the other matrices, nor on the number of masked rows at the end.
struct Columns {
  Index matrices, rows, width;
  const bool* mask = nullptr;  // [matrices, rows]. Null selects all rows

  Index chunk_rows() const { return std::max<Index>(chunk_size(2 * width), 32); }
  Index chunks() const { return ceil_div(rows, chunk_rows()); }
  bool has(Index row) const { return !mask || mask[row]; }

  // Calls `body(matrix, chunk, first row, end row)` in parallel. Chunks and rows count through all matrices.
  template <typename Body>
  void for_each_chunk(const Body& body) const {
    in_parallel(matrices * chunks(), chunk_size(2 * width * std::min(rows, chunk_rows())), [&](Index first, Index end) {
      for (Index chunk = first; chunk < end; chunk++) {
        const Index matrix = chunk / chunks(), row = chunk % chunks() * chunk_rows();
        body(matrix, chunk, matrix * rows + row, matrix * rows + std::min(rows, row + chunk_rows()));
      }
    });
  }

  // Calls `body(statistic, first chunk, end chunk, column)` in parallel, for each column of each matrix.
  template <typename Body>
  void for_each_column(const Body& body) const {
    in_parallel(matrices * width, std::max<Index>(chunk_size(4 * chunks()), 16), [&](Index first, Index end) {
      for (Index at = first; at < end; at++) body(at, at / width * chunks(), (at / width + 1) * chunks(), at % width);
    });
  }
};

// Calls `body(at, count)` for each vector of `size` floats. The whole ones are compiled without a mask.
template <typename Body>
INLINE void along_row(Index size, const Body& body) {
  Index at = 0;
  for (; at + LANES <= size; at += LANES) body(at, LANES);
  if (at < size) body(at, size - at);
}

// Writes the mean and the variance of each column over the selected rows, and their number. Without rows, all are 0.
inline void column_moments(const Columns& shape, const float* x, float* means, float* variances, float* counts) {
  // A chunk is read twice while it is in the cache, so that a large mean does not cancel the variance.
  const Index width = shape.width, chunks = shape.matrices * shape.chunks();
  std::vector<float> chunk_means(chunks * width), chunk_squares(chunks * width);
  std::vector<Index> chunk_counts(chunks);
  shape.for_each_chunk([&](Index, Index chunk, Index first, Index end) {
    float *mean = chunk_means.data() + chunk * width, *squares = chunk_squares.data() + chunk * width;
    for (Index row = first; row < end; row++) {
      if (!shape.has(row)) continue;
      add_to(mean, x + row * width, width);
      chunk_counts[chunk]++;
    }
    const float rows = std::max<Index>(chunk_counts[chunk], 1);
    along_row(width, [&](Index at, Index count) { store(mean + at, load(mean + at, count) / rows, count); });
    for (Index row = first; row < end; row++)
      along_row(shape.has(row) ? width : 0, [=](Index at, Index count) {
        const Vector centred = load(x + row * width + at, count) - load(mean + at, count);
        store(squares + at, multiply_add(centred, centred, load(squares + at, count)), count);
      });
  });
  shape.for_each_column([&](Index statistic, Index first, Index end, Index column) {
    double count = 0, sum = 0, squares = 0;
    for (Index chunk = first; chunk < end; chunk++) {
      count += chunk_counts[chunk];
      sum += double(chunk_counts[chunk]) * chunk_means[chunk * width + column];
    }
    const double mean = sum / std::max(count, 1.);
    for (Index chunk = first; chunk < end; chunk++) {
      const double offset = chunk_means[chunk * width + column] - mean;
      squares += chunk_squares[chunk * width + column] + chunk_counts[chunk] * offset * offset;
    }
    means[statistic] = mean;
    variances[statistic] = squares / std::max(count, 1.);
    counts[statistic] = count;
  });
}

// Computes y = (x - mean) * factor + shift in the selected rows, and zeros in the others. `y` may be `x`.
inline void normalize_columns(const Columns& shape, const float* x, const float* mean, const float* factor,
                              const float* shift, float* y) {
  const Index width = shape.width;
  shape.for_each_chunk([=](Index matrix, Index, Index first, Index end) {
    for (Index row = first; row < end; row++) {
      if (!shape.has(row)) std::fill_n(y + row * width, width, 0.f);
      along_row(shape.has(row) ? width : 0, [=](Index column, Index count) {
        const Index at = row * width + column, own = matrix * width + column;
        const Vector centred = load(x + at, count) - load(mean + own, count);
        store(y + at, multiply_add(centred, load(factor + own, count), load(shift + own, count)), count);
      });
    }
  });
}

// Writes the gradients of `normalize_columns` on all rows. That of the mean is -factor * d_shift. `d_x` may be `d_y`.
inline void normalize_columns_backward(const Columns& shape, const float* x, const float* mean, const float* factor,
                                       const float* d_y, float* d_x, float* d_factor, float* d_shift) {
  const Index width = shape.width;
  std::vector<float> d_factors(shape.matrices * shape.chunks() * width), d_shifts(d_factors.size());
  shape.for_each_chunk([&](Index matrix, Index chunk, Index first, Index end) {
    float *products = d_factors.data() + chunk * width, *sums = d_shifts.data() + chunk * width;
    for (Index row = first; row < end; row++)
      along_row(width, [=](Index column, Index count) {
        const Index at = row * width + column, own = matrix * width + column;
        const Vector d_out = load(d_y + at, count), centred = load(x + at, count) - load(mean + own, count);
        store(products + column, multiply_add(d_out, centred, load(products + column, count)), count);
        store(sums + column, load(sums + column, count) + d_out, count);
        store(d_x + at, d_out * load(factor + own, count), count);
      });
  });
  shape.for_each_column([&](Index statistic, Index first, Index end, Index column) {
    double products = 0, sums = 0;
    for (Index chunk = first; chunk < end; chunk++) {
      products += d_factors[chunk * width + column];
      sums += d_shifts[chunk * width + column];
    }
    d_factor[statistic] = products;
    d_shift[statistic] = sums;
  });
}
