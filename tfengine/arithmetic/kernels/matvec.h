// A batch of matrix-vector products over any axes, as in one step of attention. Each matrix is read once, in place.
#pragma once
#include <array>

#include "contraction.h"
#include "level1.h"

namespace matvec {

enum { VECTOR, MATRIX, RESULT };
using Offsets = std::array<Index, 3>;

// Returns the offsets of the position `index`, which counts through all of `axes`.
inline Offsets offsets_of(Index index, const std::vector<SharedAxis>& axes) {
  Offsets offsets{};
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= axis->size, ++axis)
    for (int tensor : {VECTOR, MATRIX, RESULT}) offsets[tensor] += index % axis->size * axis->strides[tensor];
  return offsets;
}

inline Index count_positions(const std::vector<SharedAxis>& axes) {
  Index count = 1;
  for (const SharedAxis& axis : axes) count *= axis.size;
  return count;
}

// For each position of `outer`, sums over `depth` elements, which are dense in both operands.
inline void dot_rows(const float* vectors, const float* matrices, float* result, const std::vector<SharedAxis>& outer,
                     Index depth) {
  in_parallel(count_positions(outer), chunk_size(depth), [&](Index first, Index end) {
    for (Index index = first; index < end; index++) {
      const Offsets at = offsets_of(index, outer);
      result[at[RESULT]] = level1::dot(vectors + at[VECTOR], matrices + at[MATRIX], depth);
    }
  });
}

// For each position of `outer`, adds up the weighted rows along `summed`. A row has `columns` dense elements.
inline void sum_weighted_rows(const float* vectors, const float* matrices, float* result,
                              const std::vector<SharedAxis>& outer, const SharedAxis& summed, Index columns) {
  constexpr Index BLOCK = 256;
  const Index blocks = ceil_div(columns, BLOCK), work = summed.size * std::min(columns, BLOCK);
  in_parallel(count_positions(outer) * blocks, chunk_size(work), [&](Index first, Index end) {
    for (Index task = first; task < end; task++) {
      const Offsets at = offsets_of(task / blocks, outer);
      const Index column = task % blocks * BLOCK, width = std::min(BLOCK, columns - column);
      float* sums = result + at[RESULT] + column;
      std::fill_n(sums, width, 0.f);
      for (Index row = 0; row < summed.size; row++)
        level1::axpy(vectors[at[VECTOR] + row * summed.strides[VECTOR]],
                     matrices + at[MATRIX] + row * summed.strides[MATRIX] + column, sums, width);
    }
  });
}

}  // namespace matvec
