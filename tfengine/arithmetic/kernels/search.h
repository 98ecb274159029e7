// Kernels for beam search, whose hypotheses have much in common.
#pragma once
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "matmul.h"

// Computes a matmul in which each part of the columns of `left` is multiplied once for each of its distinct values.
// Hypotheses with one parent have equal states, and labels repeat. Returns false, and does nothing, if it saves no
// work.
inline bool matmul_deduplicated(Matrix left, Matrix right, Matrix result, Epilogue epilogue,
                                const std::vector<Index>& parts) {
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
           Matrix::dense(partials.emplace_back(count * width).data(), count, width), {part ? nullptr : epilogue.bias});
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

// Computes the attention of one query. Each entry of `past` points to a key that is followed by its value.
// Scores are divided by `temperature`. `weights` is scratch space with one float for each entry.
inline void attend(const float* query, const std::vector<const float*>& past, Index key_size, Index value_size,
                   float temperature, std::vector<float>& weights, float* output) {
  for (size_t step = 0; step < past.size(); step++) {
    Vector sums{};
    for (Index at = 0, count; (count = key_size - at) > 0; at += LANES)
      sums += load(query + at, count) * load(past[step] + at, count);
    weights[step] = sum_of_lanes(sums) / temperature;
  }
  float most = *std::max_element(weights.begin(), weights.end()), total = 0;
  for (float& weight : weights) {
    weight = std::exp(weight - most);
    total += weight;
  }
  for (Index at = 0, count; (count = value_size - at) > 0; at += LANES) {
    Vector sum{};
    for (size_t step = 0; step < past.size(); step++) sum += weights[step] * load(past[step] + key_size + at, count);
    store(output + at, sum / total, count);
  }
}
