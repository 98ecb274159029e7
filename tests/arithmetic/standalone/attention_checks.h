#pragma once
#include "attention_backward.h"
#include "noise_checks.h"

struct AttentionCase {
  Index items, heads, queries, keys, key_size, value_size;
  bool causal = false, has_mask = false, has_biases = false, has_dropout = false;
  std::vector<std::int32_t> lengths{};  // by item

  enum { QUERIES, KEYS, VALUES, BIAS, OFFSET_BIAS };
  static constexpr Index REACH = 5, OFFSETS = 2 * REACH + 1;
  static constexpr std::int64_t SEED[] = {5, 6};
  static constexpr float SCALE = 0.8f, RATE = 0.25f;
  static constexpr const char* NAMES[] = {"d_queries", "d_keys", "d_values", "d_bias", "d_offset_bias"};

  Index rows = items * heads * queries;
  std::vector<Floats> inputs{random_floats(rows * key_size, 2), random_floats(items * heads * keys * key_size, 2),
                             random_floats(items * heads * keys * value_size), random_floats(has_biases * rows * keys),
                             random_floats(has_biases * rows * OFFSETS)};
  std::vector<Floats> gradients{};
  Floats outputs = unwritten(rows * value_size), d_outputs = random_floats(rows * value_size);
  std::vector<SoftmaxRow> softmaxes = std::vector<SoftmaxRow>(rows);
  std::shared_ptr<bool[]> mask{};  // [items, keys]

  Heads view(Floats& x, Index length, Index size) const { return {x.data(), length, heads, size, size}; }
  Heads view_of_outputs(Floats& x) const { return view(x, queries, value_size); }

  template <typename Element>
  ByQuery<Element> by_query(const Element* data, Index width, bool is_by_item) const {
    ByQuery<Element> array{data, {}, is_by_item ? 0 : width, width};
    for (Index head = 0; head < items * heads; head++)
      array.head_offsets.push_back((is_by_item ? head / heads : head * queries) * width);
    return array;
  }

  Attention arguments() {
    Attention attention{items * heads,
                        view(inputs[QUERIES], queries, key_size),
                        view(inputs[KEYS], keys, key_size),
                        view(inputs[VALUES], keys, value_size),
                        SCALE,
                        causal};
    if (has_mask && !mask) {
      mask.reset(new bool[items * keys]);
      for (Index at = 0; at < items * keys; at++) mask[at] = random_bits() % 1000 < 700;
    }
    if (has_mask) attention.key_mask = by_query(mask.get(), keys, true);
    if (!lengths.empty()) attention.key_lengths = by_query(lengths.data(), 1, true);
    if (has_biases) attention.bias = by_query(inputs[BIAS].data(), keys, false);
    if (has_biases) attention.offset_bias = by_query(inputs[OFFSET_BIAS].data(), OFFSETS, false);
    if (has_dropout) attention.dropout.emplace(SEED, RATE);
    return attention;
  }

  void forward() { AttentionForward(arguments(), view_of_outputs(outputs), softmaxes.data()).run(); }

  void backward() {
    for (const Floats& input : inputs) gradients.push_back(unwritten(input.size()));
    AttentionBackward(
        arguments(), view_of_outputs(outputs), softmaxes.data(), view_of_outputs(d_outputs),
        {view(gradients[QUERIES], queries, key_size), view(gradients[KEYS], keys, key_size),
         view(gradients[VALUES], keys, value_size), gradients[BIAS].data(), gradients[OFFSET_BIAS].data()})
        .run();
  }

  Doubles plain(const std::vector<Doubles>& x) const {
    Doubles result(outputs.size());
    for (Index row = 0; row < rows; row++) {
      const Index query = row % queries, head = row / queries % heads, item = row / queries / heads;
      const Index position = keys - queries + query, own = (item * queries + query) * heads + head;
      auto of_key = [&](Index key) { return (item * keys + key) * heads + head; };
      Doubles scores(keys);
      for (Index key = 0; key < keys; key++) {
        for (Index at = 0; at < key_size; at++)
          scores[key] += SCALE * x[QUERIES][own * key_size + at] * x[KEYS][of_key(key) * key_size + at];
        const Index offset = std::clamp(key - position, -REACH, REACH) + REACH;
        if (has_biases) scores[key] += x[BIAS][row * keys + key] + x[OFFSET_BIAS][row * OFFSETS + offset];
        if ((causal && key > position) || (has_mask && !mask[item * keys + key]) ||
            (!lengths.empty() && key >= lengths[item]))
          scores[key] = -1e300;
      }
      const Doubles weights = softmax_of(scores);
      for (Index key = 0; key < keys; key++) {
        const double weight = weights[key] * (has_dropout ? plain_dropout_factor(SEED, RATE, row * keys + key) : 1);
        for (Index at = 0; at < value_size; at++)
          result[own * value_size + at] += weight * x[VALUES][of_key(key) * value_size + at];
      }
    }
    return result;
  }

  void check() {
    const std::string shape = " of " + shape_text({items, heads, queries, keys, key_size, value_size});
    std::vector<Doubles> x;
    for (const Floats& input : inputs) x.push_back(doubles(input));
    forward();
    expect_close("outputs" + shape, outputs, plain(x));
    backward();
    for (int input = 0; input <= (has_biases ? OFFSET_BIAS : VALUES); input++)
      expect_gradient(NAMES[input] + shape, gradients[input], inputs[input], [&](const Doubles& moved) {
        std::vector<Doubles> changed = x;
        changed[input] = moved;
        return dot(plain(changed), d_outputs);
      });
  }
};

CHECK_RESULT(attention_across_tiles) {
  AttentionCase{1, 1, 51, 263, 5, 3, true}.check();
  AttentionCase{3, 1, 11, 19, 35, 21, false, false, false, false, {19, 0, 7}}.check();
}

CHECK_RESULT(attention_with_masks_biases_and_dropout) {
  AttentionCase{1, 1, 10, 261, 3, 2, true, true, true, true}.check();
  AttentionCase{2, 2, 13, 13, 4, 5, false, true, true, true, {9, 13}}.check();
}

CHECK_RESULT(attention_of_few_queries) {
  AttentionCase{2, 3, 1, 37, 9, 16, false, false, false, false, {37, 18}}.check();
  AttentionCase{1, 2, 3, 21, 17, 32, true, true, true, true}.check();
}

CHECK_WORK(attention_of_one_sequence_fills_the_threads) {
  AttentionCase attention{1, 4, 400, 400, 16, 16, true};
  expect_work_for_all("the forward pass", [&] { attention.forward(); });
  expect_work_for_all("the backward pass", [&] { attention.backward(); });
}
