// The ops of attention on whole sequences.
#pragma once
#include "attention_backward.h"
#include "binding.h"

namespace {

// Reads the inputs and options that the op and its gradient share. ../native_ops/attention.py describes them.
class AttentionCall {
 public:
  enum Input {
    QUERIES,
    KEYS,
    VALUES,
    BIAS,
    OFFSET_BIAS,
    KEY_LENGTHS,
    KEY_MASK,
    NOISE_ROWS,
    SEED,
    SCALE_AND_RATE,
    INPUTS
  };
  enum Option { HEADS, KEY_SIZE, VALUE_SIZE, CAUSAL, GIVEN };  // GIVEN has a bit for each input that is no dummy
  Shape scores;                                                // [..., heads, queries, keys]
  Attention attention{};

  explicit AttentionCall(Call& call) : call_(call) {
    const Array queries = call.input(QUERIES), keys = call.input(KEYS), values = call.input(VALUES);
    const Index heads = option(HEADS), axes = has(KEYS) ? 3 : 2, rank = queries.shape.size();
    require(rank >= axes && (!has(KEYS) || Index(keys.shape.size()) == rank), "the queries or keys have too few axes");
    scores.assign(queries.shape.begin(), queries.shape.end() - axes);
    attention.total_heads = product(scores) * heads;
    scores.insert(scores.end(), {heads, queries.shape[rank - axes], (has(KEYS) ? keys : queries).shape[rank - axes]});
    std::tie(attention.queries, attention.keys, attention.values) = split(queries, keys, values);
    const Array numbers = call.input(SCALE_AND_RATE), seed = call.input(SEED);
    require(numbers.size == 2 && (!has(SEED) || seed.size == 2), "the scale, the rate or the seed is missing");
    attention.scale = numbers.floats()[0];
    attention.causal = option(CAUSAL);
    if (has(SEED)) attention.dropout.emplace(seed.as<std::int64_t>(), numbers.floats()[1]);
    attention.bias = by_query<float>(BIAS, 0, 0);
    attention.offset_bias = by_query<float>(OFFSET_BIAS, 0, 0);
    attention.key_lengths = by_query<std::int32_t>(KEY_LENGTHS, 3, 0);
    attention.key_mask = by_query<bool>(KEY_MASK, 2, 1);
    attention.noise_rows = by_query<std::int32_t>(NOISE_ROWS, 1, 0);
    require(!attention.bias || attention.bias.width == 1 || attention.bias.width == scores.back(),
            "the bias does not fit the keys");
    require(!attention.key_mask || attention.key_mask.width == scores.back(), "the mask does not fit the keys");
    require(!attention.offset_bias || attention.offset_bias.width % 2, "the offsets have no middle");
  }

  bool has(Input input) const { return option(GIVEN) >> input & 1; }

  // Returns views of the queries, keys and values, or of their gradients. Without keys, the first array has all three.
  std::tuple<Heads, Heads, Heads> split(const Array& queries, const Array& keys, const Array& values) const {
    const Index heads = option(HEADS), key_size = option(KEY_SIZE), value_size = option(VALUE_SIZE);
    const Index length = scores.end()[-2], key_length = scores.back(), fused = 2 * key_size + value_size;
    if (has(KEYS)) {
      require(queries.shape == by_position(length, {heads, key_size}) &&
                  keys.shape == by_position(key_length, {heads, key_size}) &&
                  values.shape == by_position(key_length, {heads, value_size}),
              "the queries, keys and values differ in the size of an axis that they share");
      return {{queries.floats(), length, heads, key_size, key_size},
              {keys.floats(), key_length, heads, key_size, key_size},
              {values.floats(), key_length, heads, value_size, value_size}};
    }
    require(queries.width() == heads * fused, "the input does not fit the heads");
    float* data = queries.floats();
    return {{data, length, heads, key_size, fused},
            {data + key_size, length, heads, key_size, fused},
            {data + 2 * key_size, length, heads, value_size, fused}};
  }

  Shape output_shape() const { return by_position(scores.end()[-2], {option(HEADS) * option(VALUE_SIZE)}); }

  Heads as_outputs(const Array& x) const {
    require(x.shape == output_shape(), "the gradient does not fit the output");
    return {x.floats(), scores.end()[-2], option(HEADS), option(VALUE_SIZE), option(VALUE_SIZE)};
  }

  // Returns [..., heads, queries, width].
  Shape rows_of(Index width) const {
    Shape shape = scores;
    shape.back() = width;
    return shape;
  }

 private:
  Index option(Option which) const { return call_.options.at(which); }

  // Returns [..., length, rest...].
  Shape by_position(Index length, std::initializer_list<Index> rest) const {
    Shape shape(scores.begin(), scores.end() - 3);
    shape.push_back(length);
    shape.insert(shape.end(), rest);
    return shape;
  }

  // Broadcasts an input to [..., heads, queries, any], after `missing` axes are put in before its `last` ones.
  template <typename Element>
  ByQuery<Element> by_query(Input input, Index missing, Index last) const {
    if (!has(input)) return {};
    const Array array = call_.input(input);
    Shape shape = array.shape;
    require(Index(shape.size()) >= last, "the mask has no axes");
    shape.insert(shape.end() - last, missing, 1);
    while (shape.size() < 2) shape.insert(shape.begin(), 1);
    const Index queries = shape.end()[-2], width = shape.back();
    require(queries == 1 || queries == scores.end()[-2], "a bias does not fit the queries");
    return {array.as<Element>(), broadcast_offsets(shape, scores, 2), queries > 1 ? width : 0, width};
  }

  Call& call_;
};

void attention(Call& call) {
  const AttentionCall given(call);
  const Heads outputs = given.as_outputs(call.output(0, given.output_shape()));
  AttentionForward(given.attention, outputs, call.output(1, given.rows_of(2)).as<SoftmaxRow>()).run();
}

// The gradients of the biases have a row for each query of each head, and remain to be summed.
void attention_gradient(Call& call) {
  using Given = AttentionCall;
  const Given given(call);
  const Array softmaxes = call.input(Given::INPUTS + 1);
  require(softmaxes.shape == given.rows_of(2), "the gradient does not fit the output");
  auto like = [&](int input) { return call.output(input, call.input(input).shape); };
  auto rows = [&](Given::Input input, Index width) {
    return call.output(input, given.has(input) ? given.rows_of(width) : Shape{0}).floats();
  };
  const auto [d_queries, d_keys, d_values] = given.split(like(Given::QUERIES), like(Given::KEYS), like(Given::VALUES));
  const AttentionGradients gradients{d_queries, d_keys, d_values, rows(Given::BIAS, given.scores.back()),
                                     rows(Given::OFFSET_BIAS, given.attention.offset_bias.width)};
  const Heads outputs = given.as_outputs(call.input(Given::INPUTS)),
              d_outputs = given.as_outputs(call.input(Given::INPUTS + 2));
  AttentionBackward(given.attention, outputs, softmaxes.as<SoftmaxRow>(), d_outputs, gradients).run();
}

#define ATTENTION_INPUTS                                                                                       \
  "queries: float", "keys: float", "values: float", "bias: float", "offset_bias: float", "key_lengths: int32", \
      "key_mask: bool", "noise_rows: int32", "seed: int64", "scale_and_rate: float"

[[maybe_unused]] const bool attention_ops[] = {
    define_op<attention>("TfengineAttention", {ATTENTION_INPUTS}, {"output: float", "softmaxes: float"}),
    define_op<attention_gradient>(
        "TfengineAttentionGradient", {ATTENTION_INPUTS, "output: float", "softmaxes: float", "d_output: float"},
        {"d_queries: float", "d_keys: float", "d_values: float", "d_bias: float", "d_offset_bias: float"}),
};

}  // namespace
