// The gradients of attention. Each tile of weights is computed again, from the softmax's two numbers for each query.
#pragma once
#include "attention_forward.h"

struct AttentionGradients {
  Heads queries, keys, values;
  float *bias, *offset_bias;  // [total heads, queries, keys or offsets], if the attention has them
};

class AttentionBackward {
 public:
  AttentionBackward(const Attention& attention, Heads outputs, const SoftmaxRow* softmaxes, Heads d_outputs,
                    AttentionGradients gradients)
      : in_(attention), outputs_(outputs), d_outputs_(d_outputs), softmaxes_(softmaxes), d_(gradients) {}

  void run() const {
    const Index queries = in_.queries.length, keys = in_.keys.length, heads = in_.total_heads;
    const Index threads = Threads::shared().count(), work = (queries + 4) * (keys + 8) * in_.keys.size / 2;
    if (3 * heads > 2 * threads) {
      return in_parallel(heads, chunk_size(work), [&](Index first, Index end) {
        for (Index head = first; head < end; head++) compute(head, {0, queries, true}, {0, keys, true});
      });
    }
    // With fewer heads than threads, some tasks take queries and others keys. That computes each tile twice, but no sum
    // is shared between tasks.
    const Index wanted = ceil_div(threads, std::max<Index>(heads, 1));
    const Index query_span = round_up(ceil_div(queries + 1, wanted), QUERY_BLOCK),
                key_span = round_up(ceil_div(keys + 1, wanted), KEY_BLOCK);
    const Index key_spans = ceil_div(keys, key_span), spans = key_spans + ceil_div(queries, query_span);
    in_parallel(heads * spans, chunk_size(work / std::max<Index>(spans, 1)), [&](Index first, Index end) {
      for (Index task = first; task < end; task++) {
        const Index span = task / heads, key = span * key_span, query = (spans - 1 - span) * query_span;
        if (span < key_spans)
          compute(task % heads, {0, queries, false}, {key, std::min(keys, key + key_span), true});
        else
          compute(task % heads, {query, std::min(queries, query + query_span), true}, {0, keys, false});
      }
    });
  }

 private:
  static constexpr Index KEY_BLOCK = 128, STRIDE = KEY_BLOCK + LINE;

  struct Span {
    Index first, end;
    bool needs_gradient;
  };

  void compute(Index head, Span query_span, Span key_span) const {
    const Index key_size = in_.keys.size, value_size = in_.values.size, length = query_span.end - query_span.first;
    const Index key_stride = round_up(key_size, LINE), value_stride = round_up(value_size, LINE);
    thread_local Buffer for_queries, for_keys, tiles(2 * QUERY_BLOCK * STRIDE);
    float* queries = for_queries.reserve(length * (key_stride + value_stride + 1));
    float *d_outputs = queries + length * key_stride, *d_sums = d_outputs + length * value_stride;
    pack(in_.queries.part(head, query_span.first, length), queries, key_stride);
    pack(d_outputs_.part(head, query_span.first, length), d_outputs, value_stride);
    const float* outputs = outputs_.at(head, query_span.first);
    for (Index row = 0; row < length; row++, outputs += outputs_.position_stride()) {
      level1::scale(queries + row * key_stride, in_.scale, key_size, queries + row * key_stride);
      Vector sums{};
      for (Index at = 0; at < value_size; at += LANES)
        sums += load(outputs + at, value_size - at) * load(d_outputs + row * value_stride + at);
      d_sums[row] = sum_of_lanes(sums);
    }
    clear(head, query_span, key_span);

    float* keys = for_keys.reserve(KEY_BLOCK * (key_stride + key_size + value_size));
    float *key_columns = keys + KEY_BLOCK * key_stride, *value_columns = key_columns + KEY_BLOCK * key_size;
    float *weight_tile = tiles.data(), *d_score_tile = weight_tile + QUERY_BLOCK * STRIDE;
    const Index height = std::min(QUERY_BLOCK, length);
    const RowPointers<QUERY_BLOCK> weights(weight_tile, height, STRIDE), d_scores(d_score_tile, height, STRIDE);
    const Index last = length ? std::min(key_span.end, in_.needed_end(head, query_span.first, query_span.end)) : 0;
    const Epilogue adds{nullptr, false, true};
    for (Index key = key_span.first, width; (width = std::min(KEY_BLOCK, last - key)) > 0; key += KEY_BLOCK) {
      pack(in_.keys.part(head, key, width), keys, key_stride);
      pack_panels<PANEL>(in_.keys.part(head, key, width).transposed(), key_columns, PANEL, key_size * PANEL);
      pack_panels<PANEL>(in_.values.part(head, key, width).transposed(), value_columns, PANEL, value_size * PANEL);
      for (Index row = 0; row < width; row++)
        level1::scale(keys + row * key_stride, in_.scale, key_size, keys + row * key_stride);
      const RowPointers<KEY_BLOCK> weight_columns(weight_tile, width, 1), d_score_columns(d_score_tile, width, 1);
      const RowPointers<KEY_BLOCK> d_keys(d_.keys.at(head, key), width, d_.keys.position_stride());
      const RowPointers<KEY_BLOCK> d_values(d_.values.at(head, key), width, d_.values.position_stride());
      for (Index first = 0, rows; (rows = std::min(QUERY_BLOCK, length - first)) > 0; first += QUERY_BLOCK) {
        const Index query = query_span.first + first;
        const Index count = std::min(width, in_.needed_end(head, query, query + rows) - key),
                    padded = round_up(count, LANES);
        if (count <= 0) continue;
        float *own_queries = queries + first * key_stride, *own_d_outputs = d_outputs + first * value_stride;
        multiply_rows({RowPointers<QUERY_BLOCK>(own_queries, rows, key_stride), weights, rows},
                      Panels::packed(key_columns, key_size, padded), {});
        multiply_rows({RowPointers<QUERY_BLOCK>(own_d_outputs, rows, value_stride), d_scores, rows},
                      Panels::packed(value_columns, value_size, padded), {});
        for (Index row = 0; row < rows; row++) {
          through_softmax(head, query + row, key, count, d_sums[first + row], weights[row], d_scores[row]);
          if (query_span.needs_gradient) to_biases(head, query + row, key, count, d_scores[row]);
        }
        if (key_span.needs_gradient) {
          multiply_rows({weight_columns, d_values, count, STRIDE},
                        Panels::row_major(own_d_outputs, rows, value_size, value_stride), adds);
          multiply_rows({d_score_columns, d_keys, count, STRIDE},
                        Panels::row_major(own_queries, rows, key_size, key_stride), adds);
        }
        if (query_span.needs_gradient) {
          const RowPointers<QUERY_BLOCK> d_queries(d_.queries.at(head, query), rows, d_.queries.position_stride());
          multiply_rows({d_scores, d_queries, rows}, Panels::row_major(keys, count, key_size, key_stride), adds);
        }
      }
    }
  }

  // Replaces a row of scores by the weights, and the weights' gradient by that of the scores.
  // `d_sum` is the dot product of the query's output and its gradient.
  void through_softmax(Index head, Index query, Index first, Index count, float d_sum, float* scores,
                       float* d_weights) const {
    in_.adjust(head, query, first, count, scores);
    const SoftmaxRow softmax = softmaxes_[head * in_.queries.length + query];
    const float inverse = 1 / softmax.sum;
    float scratch[KEY_BLOCK + DropoutMask::SLACK];
    const float* factors = in_.dropout ? in_.dropout_factors(head, query, first, count, scratch) : nullptr;
    for (Index at = 0; at < count; at += LANES) {
      const Vector weight = exp_nonpositive(load(scores + at) - softmax.maximum) * inverse;
      const Vector factor = factors ? load(factors + at) : broadcast(1);
      store(scores + at, weight * factor);
      store(d_weights + at, weight * multiply_add(load(d_weights + at), factor, broadcast(-d_sum)));
    }
    if (softmax.maximum <= MASKED_SCORE) std::fill_n(d_weights, count, 0.f);  // the mask has replaced all scores
  }

  void to_biases(Index head, Index query, Index first, Index count, const float* d_scores) const {
    const Index row = head * in_.queries.length + query;
    if (in_.bias) std::copy_n(d_scores, count, d_.bias + row * in_.keys.length + first);
    if (in_.offset_bias)
      in_.add_offset_gradient(query, first, count, d_scores, d_.offset_bias + row * in_.offset_bias.width);
  }

  void clear(Index head, Span query_span, Span key_span) const {
    auto clear_rows = [&](const Heads& x, Span span) {
      float* row = x.at(head, span.first);
      for (Index at = span.first; at < span.end && span.needs_gradient; at++, row += x.position_stride())
        std::fill_n(row, x.size, 0.f);
    };
    clear_rows(d_.queries, query_span);
    clear_rows(d_.keys, key_span);
    clear_rows(d_.values, key_span);
    if (!query_span.needs_gradient) return;
    const Index row = head * in_.queries.length + query_span.first, rows = query_span.end - query_span.first;
    if (in_.bias) std::fill_n(d_.bias + row * in_.keys.length, rows * in_.keys.length, 0.f);
    if (in_.offset_bias) std::fill_n(d_.offset_bias + row * in_.offset_bias.width, rows * in_.offset_bias.width, 0.f);
  }

  const Attention& in_;
  Heads outputs_, d_outputs_;
  const SoftmaxRow* softmaxes_;
  AttentionGradients d_;
};
