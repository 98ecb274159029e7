// Attention in tiles. The softmax is normalised as the keys pass by, so memory is linear in the length.
#pragma once
#include "attention.h"
#include "threads.h"
#include "tiles.h"

// Blocks start at multiples of their size, so the order of a sum does not depend on how the work is shared out.
constexpr Index QUERY_BLOCK = 48;

// Pointers to the rows of a matrix, as `multiply_rows` takes them.
template <int MOST>
struct RowPointers {
  float* rows[MOST];

  RowPointers(float* first, Index count, Index stride) {
    for (Index row = 0; row < count; row++) rows[row] = first + row * stride;
  }
  operator float* const*() const { return rows; }
};

class AttentionForward {
 public:
  // Fills `outputs`, and `softmaxes`, [total heads, queries], which the backward pass needs.
  AttentionForward(const Attention& attention, Heads outputs, SoftmaxRow* softmaxes)
      : in_(attention), outputs_(outputs), softmaxes_(softmaxes) {}

  void run() const {
    const Index queries = in_.queries.length, heads = in_.total_heads, threads = Threads::shared().count();
    if (!queries || !heads) return;
    const Index work = (queries + 4) * (in_.keys.length + 8) * (in_.keys.size + in_.values.size) / LANES;
    if (queries <= FEW_QUERIES && in_.values.size % LANES == 0) {
      const Index chunk = std::max(chunk_size(work), std::min(in_.queries.heads, ceil_div(heads, threads)));
      return in_parallel(heads, chunk, [&](Index first, Index end) {
        for (Index head = first, next; head < end; head = next) {
          next = std::min(end, round_up(head + 1, in_.queries.heads));
          for_few_queries(head, next - head);
        }
      });
    }
    const Index blocks = ceil_div(queries, QUERY_BLOCK);
    const Index span = ceil_div(blocks, threads == 1 ? 1 : ceil_div(4 * threads, heads)) * QUERY_BLOCK;
    const Index spans = ceil_div(queries, span);
    in_parallel(heads * spans, chunk_size(work / spans), [&](Index first, Index end) {
      for (Index task = first; task < end; task++) {
        const Index query =
            (spans - 1 - task / heads) * span;  // the last causal queries take longest, so they go first
        in_tiles(task % heads, query, std::min(queries, query + span));
      }
    });
  }

 private:
  static constexpr Index FEW_QUERIES = 8, KEY_BLOCK = 256, STRIDE = KEY_BLOCK + LINE;

  void in_tiles(Index head, Index first, Index end) const {
    const Index key_size = in_.keys.size, value_size = in_.values.size, stride = round_up(key_size, LINE);
    const Index needed = in_.needed_end(head, first, end), value_stride = needed * PANEL + LINE;
    thread_local Buffer key_panels, value_panels, query_rows, score_rows(QUERY_BLOCK * STRIDE);
    float* keys = key_panels.reserve(round_up(needed, PANEL) * key_size);
    float* values = value_panels.reserve(ceil_div(value_size, PANEL) * value_stride);
    pack_panels<PANEL>(in_.keys.part(head, 0, needed).transposed(), keys, PANEL, key_size * PANEL);
    pack_panels<PANEL>(in_.values.part(head, 0, needed), values, PANEL, value_stride);
    const Index height = std::min(QUERY_BLOCK, end - first);
    const RowPointers<QUERY_BLOCK> queries(query_rows.reserve(height * stride), height, stride);
    const RowPointers<QUERY_BLOCK> scores(score_rows.data(), height, STRIDE);
    for (Index query = first, rows; (rows = std::min(QUERY_BLOCK, end - query)) > 0; query += QUERY_BLOCK) {
      const RowPointers<QUERY_BLOCK> outputs(outputs_.at(head, query), rows, outputs_.position_stride());
      const RowPointers<QUERY_BLOCK> given(in_.queries.at(head, query), rows, in_.queries.position_stride());
      SoftmaxRow* softmaxes = softmaxes_ + head * in_.queries.length + query;
      for (Index row = 0; row < rows; row++) {
        level1::scale(given[row], in_.scale, key_size, queries[row]);
        softmaxes[row] = {};
      }
      const Index last = in_.needed_end(head, query, query + rows);
      for (Index key = 0, count; (count = std::min(KEY_BLOCK, last - key)) > 0; key += KEY_BLOCK) {
        multiply_rows({queries, scores, rows}, Panels::packed(keys + key * key_size, key_size, round_up(count, LANES)),
                      {});
        for (Index row = 0; row < rows; row++) {
          const float factor = to_weights(head, query + row, key, count, scores[row], softmaxes[row]);
          if (key) level1::scale(outputs[row], factor, value_size, outputs[row]);
        }
        multiply_rows({scores, outputs, rows}, {values + key * PANEL, count, value_size, PANEL, value_stride},
                      {nullptr, false, key > 0});
      }
      for (Index row = 0; row < rows; row++) normalize(outputs[row], softmaxes[row]);
    }
  }

  // For a step of decoding, packing would cost more than it saves. Reading keys and values takes the time, so several
  // heads of one item go through them together, in the order of memory.
  void for_few_queries(Index first_head, Index heads) const {
    const Index queries = in_.queries.length, key_size = in_.keys.size, value_size = in_.values.size;
    const Index needed = in_.needed_end(first_head, 0, queries), stride = round_up(needed, LINE);
    const Index key_stride = in_.keys.position_stride(), value_stride = in_.values.position_stride();
    thread_local Buffer score_rows;
    float* scores = score_rows.reserve(heads * queries * stride);
    const float *first_query = in_.queries.at(first_head, 0), *first_key = in_.keys.at(first_head, 0);
    for (Index key = 0; key < needed; key += LANES) {
      for (Index head = 0; head < heads; head++) {
        const float *own = first_key + head * in_.keys.head_stride, *keys[LANES];
        for (int lane = 0; lane < LANES; lane++) keys[lane] = own + std::min(key + lane, needed - 1) * key_stride;
        prefetch(own, key + LANES, std::min(key + 2 * LANES, needed), key_stride, key_size);
        for (Index query = 0; query < queries; query++) {
          const float* from = first_query + head * in_.queries.head_stride + query * in_.queries.position_stride();
          store(scores + (head * queries + query) * stride + key, dot_products(from, keys, key_size) * in_.scale);
        }
      }
    }
    SoftmaxRow* softmaxes = softmaxes_ + first_head * queries;
    for (Index row = 0; row < heads * queries; row++)
      to_weights(first_head + row / queries, row % queries, 0, needed, scores + row * stride, softmaxes[row] = {});
    constexpr Index PIECE = 16;
    float *first_value = in_.values.at(first_head, 0), *first_output = outputs_.at(first_head, 0);
    for (Index key = 0, count; (count = std::min(PIECE, needed - key)) > 0; key += PIECE) {
      for (Index head = 0; head < heads; head++) {
        const float* own = first_value + head * in_.values.head_stride;
        prefetch(own, key + PIECE, std::min(key + 2 * PIECE, needed), value_stride, value_size);
        const RowPointers<FEW_QUERIES> weights(scores + head * queries * stride + key, queries, stride);
        const RowPointers<FEW_QUERIES> outputs(first_output + head * outputs_.head_stride, queries,
                                               outputs_.position_stride());
        multiply_rows({weights, outputs, queries},
                      Panels::row_major(own + key * value_stride, count, value_size, value_stride),
                      {nullptr, false, key > 0});
      }
    }
    for (Index row = 0; row < heads * queries; row++)
      normalize(outputs_.at(first_head + row / queries, row % queries), softmaxes[row]);
  }

  // Turns scores into weights that are not yet normalised. Returns the factor for the weights of earlier keys.
  float to_weights(Index head, Index query, Index first, Index count, float* scores, SoftmaxRow& softmax) const {
    in_.adjust(head, query, first, count, scores);
    const float factor = softmax.extend(scores, count);
    for (Index key = 0, size; in_.dropout && (size = std::min(KEY_BLOCK, count - key)) > 0; key += KEY_BLOCK) {
      float scratch[KEY_BLOCK + DropoutMask::SLACK];
      const float* factors = in_.dropout_factors(head, query, first + key, size, scratch);
      for (Index at = 0; at < size; at += LANES) store(scores + key + at, load(scores + key + at) * load(factors + at));
    }
    return factor;
  }

  void normalize(float* output, const SoftmaxRow& softmax) const {
    if (in_.keys.length)
      level1::scale(output, 1 / softmax.sum, outputs_.size, output);
    else
      std::fill_n(output, outputs_.size, 0.f);
  }

  static INLINE void prefetch(const float* rows, Index first, Index end, Index stride, Index size) {
    for (Index row = first; row < end; row++)
      for (Index at = 0; at < size; at += LINE) __builtin_prefetch(rows + row * stride + at);
  }

  const Attention& in_;
  Heads outputs_;
  SoftmaxRow* softmaxes_;
};
