// Kernels for beam search, whose hypotheses have much in common.
#pragma once
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "attention.h"
#include "matmul.h"

// Computes a matmul in which each part of the columns of `left` is multiplied once for each of its distinct values.
// Hypotheses with one parent have equal states, and labels repeat. Returns false, and does nothing, if it saves no
// work.
inline bool matmul_deduplicated(Matrix left, Matrix right, Matrix result, Epilogue epilogue,
                                const std::vector<Index>& parts, Precision precision = Precision::FLOAT32) {
  const Index rows = left.rows.size, width = right.columns.size;
  auto hash_prefix = [](std::string_view bytes) { return std::hash<std::string_view>()(bytes.substr(0, 64)); };
  std::vector<std::vector<Index>> distinct, partial_offsets;
  Index first = 0, work = 0;
  for (Index size : parts) {
    std::unordered_map<std::string_view, Index, decltype(hash_prefix)> seen(2 * rows, hash_prefix);
    distinct.emplace_back();
    partial_offsets.emplace_back();
    for (Index row = 0; row < rows; row++) {
      auto [entry, is_new] =
          seen.try_emplace({reinterpret_cast<char*>(left.at(row, first)), size * sizeof(float)}, seen.size());
      if (is_new) distinct.back().push_back(left.rows.at(row));
      partial_offsets.back().push_back(entry->second * width);
    }
    first += size;
    work += size * seen.size() + 32 * rows;  // the second term is the cost of adding up the partial results
  }
  if (work >= rows * first) return false;
  std::vector<Buffer> partials;
  first = 0;
  for (size_t part = 0; part < parts.size(); first += parts[part++]) {
    const Index count = distinct[part].size();
    matmul({left.data, {count, 0, distinct[part].data()}, left.columns.part(first, parts[part])},
           {right.data, right.rows.part(first, parts[part]), right.columns},
           Matrix::dense(partials.emplace_back(count * width).data(), count, width), {part ? nullptr : epilogue.bias},
           SINGLE, precision);
  }
  in_parallel(rows, chunk_size(width), [&](Index row, Index end) {
    for (; row < end; row++)
      for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
        Vector sum{};
        for (size_t part = 0; part < parts.size(); part++)
          sum += load(partials[part].data() + partial_offsets[part][row] + at, count);
        store(result.at(row, at), epilogue.relu ? relu(sum) : sum, count);
      }
  });
  return true;
}

// Computes the attention of one query to `steps` entries. Each lies `offset` after a pointer in `past`, which is padded
// to whole vectors, and has a key followed by its value. `weights` is scratch space for as many floats.
inline void attend(const float* query, const float* const* past, Index steps, Index offset, Index key_size,
                   Index value_size, float scale, float* weights, float* output) {
  for (Index step = 0; step < steps; step += LANES) {
    const float* keys[LANES];
    for (int lane = 0; lane < LANES; lane++) keys[lane] = past[step + lane] + offset;
    const Vector scores = dot_products(query, keys, key_size) * scale;
    store(weights + step, lanes_below(steps - step) ? scores : broadcast(-std::numeric_limits<float>::infinity()));
  }
  SoftmaxRow softmax;
  softmax.extend(weights, steps);
  constexpr int CHAINS = 4;
  for (Index first = 0; first < value_size; first += CHAINS * LANES) {
    Vector sums[CHAINS] = {};
    for (Index step = 0; step < steps; step++) {
      const float* value = past[step] + offset + key_size;
#pragma GCC unroll 4
      for (Index chain = 0, at = first; chain < CHAINS; chain++, at += LANES)
        if (at < value_size)
          sums[chain] = multiply_add(broadcast(weights[step]), load(value + at, value_size - at), sums[chain]);
    }
#pragma GCC unroll 4
    for (Index chain = 0, at = first; chain < CHAINS; chain++, at += LANES)
      if (at < value_size) store(output + at, sums[chain] / softmax.sum, value_size - at);
  }
}

// Computes the logarithm of the softmax of one row. `y` may be `x`.
inline void log_softmax_row(Index size, const float* x, float* y) {
  const Vector lowest = broadcast(-std::numeric_limits<float>::infinity());
  const Index whole = size / LANES * LANES;
  const Vector rest = lanes_below(size - whole) ? load(x + whole, size - whole) : lowest;
  const float most = level1::largest(x, size);
  Vector sums = exp_nonpositive(rest - most);
  for (Index at = 0; at < whole; at += LANES) sums += exp_nonpositive(load(x + at) - most);
  const float log_sum = std::log(sum_of_lanes(sums));
  for (Index at = 0, count; (count = size - at) > 0; at += LANES)
    store(y + at, load(x + at, count) - most - log_sum, count);
}

// Finds the `k` largest of `size` numbers, in falling order. Of equal ones, the earlier comes first.
inline void largest_of_row(Index size, const float* x, Index k, float* values, std::int32_t* indices) {
  auto insert = [&](Index index, Index place) {
    for (; place > 0 && x[index] > values[place - 1]; place--) {
      values[place] = values[place - 1];
      indices[place] = indices[place - 1];
    }
    values[place] = x[index];
    indices[place] = index;
  };
  for (Index index = 0; index < k; index++) insert(index, index);
  constexpr Index PIECE = 4 * LANES;
  for (Index first = k; first < size; first += PIECE) {
    if (first + PIECE <= size) {  // most pieces have nothing that beats the last place
      const float* piece = x + first;
      Vector maxima = broadcast(values[k - 1]);
      for (Index at = 0; at < PIECE; at += LANES) maxima = larger(load(piece + at), maxima);
      if (!(largest_lane(maxima) > values[k - 1])) continue;
    }
    for (Index index = first; index < std::min(size, first + PIECE); index++)
      if (x[index] > values[k - 1]) insert(index, k - 1);
  }
}
