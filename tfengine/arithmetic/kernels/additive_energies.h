// The energies of additive attention: tanh(key + query + feedback * feedback weights) * projection.
//
// No array holds the tanh of all pairs of queries and keys. The backward pass computes it again.
#pragma once
#include "level1.h"
#include "matmul.h"

// Q counts the queries of each of R rows, K the keys, D the features, H the heads and F the feedback's channels.
struct AdditiveEnergies {
  Index num_queries, num_rows, num_keys, width, heads, channels;
  const float* queries;           // [Q, R, D]
  const float* keys;              // [R, K, D]
  const float* projection;        // [H, D]
  const float* feedback;          // [Q, R, K, F]
  const float* feedback_weights;  // [F, D]
  std::vector<Index> lengths;     // [Q, R]: how many keys each query is compared with

  struct Gradients {
    float *queries, *keys, *projection, *feedback, *feedback_weights;
  };

  // Fills `energies`, [Q, R, K, H], with zeros beyond the lengths.
  void forward(float* energies) const {
    std::fill_n(energies, num_queries * num_rows * num_keys * heads, 0.f);
    // The queries of a row follow each other, so that its keys stay in the cache.
    in_parallel(num_rows * num_keys, chunk_size(num_queries * width), [&](Index first, Index end) {
      float hidden[BLOCK];
      for (Index place = first; place < end; place++) {
        const Index row = place / num_keys, key = place % num_keys;
        for (Index query = row; query < num_queries * num_rows; query += num_rows) {
          if (key >= lengths[query]) continue;
          for (Index column = 0; column < width; column += BLOCK) {
            const Index size = std::min(BLOCK, width - column);
            activate(query, row, key, column, size, hidden);
            for (Index head = 0; head < heads; head++)
              energies[(query * num_keys + key) * heads + head] +=
                  level1::dot(hidden, projection + head * width + column, size);
          }
        }
      }
    });
  }

  // Each task takes one block of the features of one row. What several tasks add to is summed afterwards, in order.
  void backward(const float* d_energies, const Gradients& d) const {
    const Index blocks = ceil_div(width, BLOCK), feedback_size = num_queries * num_rows * num_keys * channels;
    std::vector<float> d_projections(num_rows * heads * width), d_weights(num_rows * channels * width);
    std::vector<float> d_feedbacks(blocks * feedback_size);
    const Index work = num_queries * num_keys * std::min(width, BLOCK);
    in_parallel(num_rows * blocks, chunk_size(2 * work), [&](Index first, Index end) {
      float hidden[BLOCK], d_sums[BLOCK];
      for (Index task = first; task < end; task++) {
        const Index row = task / blocks, column = task % blocks * BLOCK, size = std::min(BLOCK, width - column);
        float* d_keys = d.keys + row * num_keys * width + column;
        for (Index key = 0; key < num_keys; key++) std::fill_n(d_keys + key * width, size, 0.f);
        for (Index query = row; query < num_queries * num_rows; query += num_rows) {
          float* d_query = d.queries + query * width + column;
          std::fill_n(d_query, size, 0.f);
          for (Index key = 0, pair = query * num_keys; key < lengths[query]; key++, pair++) {
            activate(query, row, key, column, size, hidden);
            std::fill_n(d_sums, size, 0.f);
            for (Index head = 0; head < heads; head++) {
              const float d_energy = d_energies[pair * heads + head];
              level1::axpy(d_energy, projection + head * width + column, d_sums, size);
              level1::axpy(d_energy, hidden, &d_projections[(row * heads + head) * width + column], size);
            }
            float* d_key = d_keys + key * width;
            for (Index at = 0, count; (count = size - at) > 0; at += LANES) {
              const Vector value = load(hidden + at, count), d_sum = load(d_sums + at, count) * (1.f - value * value);
              store(d_sums + at, d_sum, count);
              store(d_key + at, load(d_key + at, count) + d_sum, count);
              store(d_query + at, load(d_query + at, count) + d_sum, count);
            }
            for (Index channel = 0; channel < channels; channel++) {
              const Index at = pair * channels + channel;
              level1::axpy(feedback[at], d_sums, &d_weights[(row * channels + channel) * width + column], size);
              d_feedbacks[task % blocks * feedback_size + at] =
                  level1::dot(d_sums, feedback_weights + channel * width + column, size);
            }
          }
        }
      }
    });
    sum_rows(Matrix::dense(d_projections.data(), num_rows, heads * width), d.projection);
    sum_rows(Matrix::dense(d_weights.data(), num_rows, channels * width), d.feedback_weights);
    sum_rows(Matrix::dense(d_feedbacks.data(), blocks, feedback_size), d.feedback);
  }

 private:
  static constexpr Index BLOCK = 128;

  // Writes the tanh of `size` features, from `column` on, for one key and the query with the index `query` in [Q, R].
  void activate(Index query, Index row, Index key, Index column, Index size, float* hidden) const {
    const float* of_query = queries + query * width + column;
    const float* of_key = keys + (row * num_keys + key) * width + column;
    for (Index at = 0, count; (count = size - at) > 0; at += LANES)
      store(hidden + at, load(of_query + at, count) + load(of_key + at, count));
    for (Index channel = 0; channel < channels; channel++)
      level1::axpy(feedback[(query * num_keys + key) * channels + channel], feedback_weights + channel * width + column,
                   hidden, size);
    for (Index at = 0; at < size; at += LANES) store(hidden + at, tanh(load(hidden + at)));
  }
};
