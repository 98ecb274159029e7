// What a beam search gains from its hypotheses having much in common.
#pragma once
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "product.h"

// Siblings share their past, and labels recur. So each part of the input is multiplied once for each distinct value.
// False, with nothing done, if that would not pay.
inline bool multiply_distinct(Matrix left, Matrix right, Matrix result, Finish finish, const std::vector<Index>& parts) {
  const Index rows = left.rows.size, width = right.columns.size;
  auto by_start = [](std::string_view bytes) { return std::hash<std::string_view>()(bytes.substr(0, 64)); };
  std::vector<std::vector<Index>> distinct, places;
  Index first = 0, work = 0;
  for (Index size : parts) {
    std::unordered_map<std::string_view, Index, decltype(by_start)> seen(2 * rows, by_start);
    distinct.emplace_back(), places.emplace_back();
    for (Index row = 0; row < rows; row++) {
      auto [entry, is_new] = seen.try_emplace({reinterpret_cast<char*>(left.at(row, first)), size * sizeof(float)}, seen.size());
      if (is_new) distinct.back().push_back(left.rows.at(row));
      places.back().push_back(entry->second * width);
    }
    first += size, work += size * seen.size() + 32 * rows;  // the second is for adding up
  }
  if (work >= rows * first) return false;
  std::vector<Buffer> products;
  first = 0;
  for (size_t part = 0; part < parts.size(); first += parts[part++]) {
    const Index count = distinct[part].size();
    multiply({left.data, {count, 0, distinct[part].data()}, left.columns.part(first, parts[part])},
             {right.data, right.rows.part(first, parts[part]), right.columns},
             Matrix::dense(products.emplace_back(count * width).data(), count, width), {part ? nullptr : finish.bias});
  }
  in_parallel(rows, run_for(width), [&](Index row, Index end) {
    for (; row < end; row++)
      for (Index at = 0, count; (count = width - at) > 0; at += LANES) {
        Vector sum{};
        for (size_t part = 0; part < parts.size(); part++) sum += load(products[part].data() + places[part][row] + at, count);
        store(result.at(row, at), finish.relu ? relu(sum) : sum, count);
      }
  });
  return true;
}

// One head of one hypothesis attends to its past. Each of `past` points to a key that is followed by its value.
inline void attend(const float* query, const std::vector<const float*>& past, Index key_size, Index value_size,
                   std::vector<float>& weights, float* output) {
  for (size_t step = 0; step < past.size(); step++) {
    Vector sums{};
    for (Index at = 0, count; (count = key_size - at) > 0; at += LANES)
      sums += load(query + at, count) * load(past[step] + at, count);
    weights[step] = sum_of_lanes(sums) / std::sqrt(float(key_size));
  }
  float most = *std::max_element(weights.begin(), weights.end()), total = 0;
  for (float& weight : weights) total += weight = std::exp(weight - most);
  for (Index at = 0, count; (count = value_size - at) > 0; at += LANES) {
    Vector sum{};
    for (size_t step = 0; step < past.size(); step++) sum += weights[step] * load(past[step] + key_size + at, count);
    store(output + at, sum / total, count);
  }
}
