// The ops for a step of decoding. They have no gradients.
#pragma once
#include "row_mask.h"
#include "search.h"

namespace {

// Computes one decoding step of self-attention. `qkv` has a query, a key and a value for each head of each row.
// The KV cache, [capacity in steps, rows, heads, key + value], is never reordered. Instead, `back_pointers`,
// [rows, steps], gives the row that each hypothesis's ancestor wrote at each earlier step.
// Options: the number of heads, and the sizes of a key and of a value.
void cached_attention(Call& call) {
  const Index heads = call.options.at(0), key_size = call.options.at(1), value_size = call.options.at(2);
  Array qkv = call.input(0), back_pointers = call.input(1);
  const float scale = *call.input(4).floats();
  const Index rows = qkv.rows(), step = back_pointers.width(), entry_size = key_size + value_size;
  const auto* ancestors = static_cast<const std::int32_t*>(back_pointers.data);
  require(qkv.width() == heads * (key_size + entry_size) && back_pointers.rows() == rows,
          "the input does not fit the heads");
  const Index capacity = step < 8 ? 8 : Index(1) << (std::ilogb(step) + 1);  // doubling it keeps copies rare
  Array kv_cache = call.output_from(1, 2, {capacity, rows, heads, entry_size});
  Array output = call.output(0, qkv.with_width(heads * value_size));
  RowMask needed(call.input(3), rows);
  needed.zero_other_rows(output);
  in_parallel(rows * heads, chunk_size(entry_size * (step + 1)), [&](Index first, Index end) {
    std::vector<const float*> past(round_up(step + 1, LANES));
    std::vector<float> weights(past.size());
    auto entries = [&](Index at_step, Index row) {
      return kv_cache.floats() + (at_step * rows + row) * heads * entry_size;
    };
    for (Index task = first; task < end; task++) {
      const Index row = task / heads, head = task % heads;
      if (!needed.has(row)) continue;
      if (task == first || head == 0) {
        for (Index earlier = 0; earlier < step; earlier++)
          past[earlier] = entries(earlier, ancestors[row * step + earlier]);
        std::fill(past.begin() + step, past.end(), entries(step, row));
      }
      const float* query = qkv.floats() + task * (key_size + entry_size);
      std::copy_n(query + key_size, entry_size, entries(step, row) + head * entry_size);
      attend(query, past.data(), step + 1, head * entry_size, key_size, value_size, scale, weights.data(),
             output.floats() + task * value_size);
    }
  });
}

void log_softmax(Call& call) {
  const Array y = call.output_reusing(0, 0), x = call.input(0);
  const Index width = x.width();
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      log_softmax_row(width, x.floats() + at, y.floats() + at);
  });
}

// Options: k.
void top_k(Call& call) {
  const Array x = call.input(0);
  const Index k = call.options.at(0), width = x.width();
  require(0 < k && k <= width, "there are fewer than k scores");
  const Array values = call.output(0, x.with_width(k)), indices = call.output(1, values.shape, TF_INT32);
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index row = first; row < end; row++)
      largest_of_row(width, x.floats() + row * width, k, values.floats() + row * k,
                     indices.as<std::int32_t>() + row * k);
  });
}

[[maybe_unused]] const bool search_ops[] = {
    define_op<cached_attention>("TfengineCachedAttention",
                                {"qkv: float", "back_pointers: int32", "kv_cache: float", "mask: bool", "scale: float"},
                                {"output: float", "new_kv_cache: float"}),
    define_op<log_softmax>("TfengineLogSoftmax", {"x: float"}, {"y: float"}),
    define_op<top_k>("TfengineTopK", {"x: float"}, {"values: float", "indices: int32"}),
};

}  // namespace
