// What the kernels of attention share: their operands, and the masks and biases on a row of scores.
#pragma once
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "level1.h"
#include "matrix.h"
#include "noise.h"

// As in ../attention.py. It is finite, so that a query whose keys are all masked does not give NaN.
constexpr float MASKED_SCORE = -3.0e38f;

// Queries, keys, values, outputs or their gradients: [items, length, heads, size]. The kernels number the heads through
// all items. The heads of a position lie `head_stride` apart, which leaves room for other tensors between them.
struct Heads {
  float* data;
  Index length, heads, size, head_stride;

  float* at(Index head, Index position) const {
    return data + ((head / heads * length + position) * heads + head % heads) * head_stride;
  }
  Index position_stride() const { return heads * head_stride; }
  Matrix part(Index head, Index first, Index count) const {
    return {at(head, first), {count, position_stride()}, {size, 1}};
  }
};

// An optional array with `width` elements for each query of each head. Heads or queries may share theirs.
template <typename Element>
struct ByQuery {
  const Element* data = nullptr;
  std::vector<Index> head_offsets{};
  Index query_stride = 0, width = 0;

  explicit operator bool() const { return data; }
  const Element* at(Index head, Index query) const { return data + head_offsets[head] + query * query_stride; }
};

// The softmax of a row is exp(score - maximum) / sum.
struct SoftmaxRow {
  float maximum = MASKED_SCORE, sum = 0;

  // Takes in more scores, in whole vectors, and replaces them by exp(score - maximum).
  // Returns the factor that brings those of earlier calls to the new maximum.
  float extend(float* scores, Index count) {
    Vector even = broadcast(maximum), odd = even, sums{};
    for (Index at = 0; at < count; at += 2 * LANES) {
      even = larger(load(scores + at), even);
      if (at + LANES < count) odd = larger(load(scores + at + LANES), odd);
    }
    const float most = largest_lane(larger(even, odd));
    for (Index at = 0; at < count; at += LANES) {
      const Vector weights = exp_nonpositive(load(scores + at) - most);
      store(scores + at, weights);
      sums += weights;
    }
    const float factor = exp_nonpositive(broadcast(maximum - most))[0];
    sum = sum * factor + sum_of_lanes(sums);
    maximum = most;
    return factor;
  }
};

// Returns the dot products of a query with `LANES` keys.
INLINE Vector dot_products(const float* query, const float* const* keys, Index size) {
  Vector sums[LANES] = {};
  for (Index at = 0, count; (count = size - at) > 0; at += LANES) {
    const Vector part = load(query + at, count);
#pragma GCC unroll 16
    for (int key = 0; key < LANES; key++) sums[key] = multiply_add(part, load(keys[key] + at, count), sums[key]);
  }
  return sums_of_lanes(sums);
}

// The arguments of softmax(scale * queries . keys + biases) . values. `Arithmetic.attention` describes them.
struct Attention {
  Index total_heads;
  Heads queries, keys, values;
  float scale;
  bool causal = false;
  ByQuery<std::int32_t> key_lengths{};
  ByQuery<bool> key_mask{};
  ByQuery<float> bias{};         // for each key, or one for all
  ByQuery<float> offset_bias{};  // for each offset of a key from the query, with 0 in the middle
  std::optional<DropoutMask> dropout{};
  ByQuery<std::int32_t> noise_rows{};  // by default, each query of each head has its own row of noise

  // Returns the end of the keys that length and causality leave to a query.
  Index visible_end(Index head, Index query) const {
    const Index end = causal ? position(query) + 1 : keys.length;
    return std::max<Index>(0, key_lengths ? std::min<Index>(end, *key_lengths.at(head, 0)) : end);
  }

  // Returns the end of the keys that the queries from `first` to `end` depend on. One that sees none depends on all.
  Index needed_end(Index head, Index first, Index end) const {
    return key_mask || !visible_end(head, first) ? keys.length : visible_end(head, end - 1);
  }

  // Applies the biases and masks to a query's scores for `count` keys from `first` on, and pads them to whole vectors.
  void adjust(Index head, Index query, Index first, Index count, float* scores) const {
    if (bias && bias.width > 1) {
      add_to(scores, bias.at(head, query) + first, count);
    } else if (bias) {
      add_to_all(scores, *bias.at(head, query), count);
    }
    if (offset_bias) {
      const float* table = offset_bias.at(head, query);
      const auto [near, far, entry] = offsets_of(query, first, count);
      add_to_all(scores, table[0], near);
      add_to(scores + near, table + entry, far - near);
      add_to_all(scores + far, table[offset_bias.width - 1], count - far);
    }
    if (key_mask) {
      const bool* is_visible = key_mask.at(head, 0) + first;
      for (Index key = 0; key < count; key++) scores[key] = is_visible[key] ? scores[key] : MASKED_SCORE;
    }
    const Index visible = std::clamp<Index>(visible_end(head, query) - first, 0, count);
    for (Index at = visible / LANES * LANES; at < count; at += LANES) {
      const Vector hidden =
          lanes_below(count - at) ? broadcast(MASKED_SCORE) : broadcast(-std::numeric_limits<float>::infinity());
      store(scores + at, lanes_below(visible - at) ? load(scores + at) : hidden);
    }
  }

  // Adds the gradient of those scores to that of the query's row of `offset_bias`.
  void add_offset_gradient(Index query, Index first, Index count, const float* d_scores, float* d_table) const {
    const auto [near, far, entry] = offsets_of(query, first, count);
    d_table[0] += sum_of(d_scores, near);
    add_to(d_table + entry, d_scores + near, far - near);
    d_table[offset_bias.width - 1] += sum_of(d_scores + far, count - far);
  }

  // Returns the factors of dropout for those scores, in whole vectors. `scratch` needs the mask's slack.
  const float* dropout_factors(Index head, Index query, Index first, Index count, float* scratch) const {
    const Index row = noise_rows ? *noise_rows.at(head, query) : head * queries.length + query;
    return dropout->factors(row * keys.length + first, round_up(count, LANES), scratch);
  }

 private:
  // The keys from `near` to `far` have the entries of the table from `entry` on. The others are clipped to its ends.
  struct Offsets {
    Index near, far, entry;
  };

  Index position(Index query) const { return keys.length - queries.length + query; }

  Offsets offsets_of(Index query, Index first, Index count) const {
    const Index start = position(query) - offset_bias.width / 2 - first;
    const Index near = std::clamp<Index>(start, 0, count), far = std::clamp<Index>(start + offset_bias.width, 0, count);
    return {near, far, near < far ? near - start : 0};
  }

  static void add_to_all(float* x, float term, Index size) {
    for (Index at = 0, count; (count = size - at) > 0; at += LANES) store(x + at, load(x + at, count) + term, count);
  }

  static float sum_of(const float* x, Index size) {
    Vector sums{};
    for (Index at = 0; at < size; at += LANES) sums += load(x + at, size - at);
    return sum_of_lanes(sums);
  }
};
