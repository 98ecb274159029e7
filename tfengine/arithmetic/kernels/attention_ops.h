// The ops of attention.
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
  const float temperature = *call.input(4).floats();
  const Index rows = qkv.rows(), step = back_pointers.width(), entry_size = key_size + value_size;
  const auto* ancestors = static_cast<const std::int32_t*>(back_pointers.data);
  require(qkv.width() == heads * (key_size + entry_size) && back_pointers.rows() == rows,
          "the input does not fit the heads");
  const Index capacity = step < 8 ? 8 : Index(1) << (std::ilogb(step) + 1);  // doubling it keeps copies rare
  Array kv_cache = call.output_from(1, 2, {capacity, rows, heads, entry_size});
  Array output = call.output(0, qkv.with_width(heads * value_size));
  RowMask needed(call.input(3), rows);
  needed.zero_other_rows(output);
  in_parallel(rows, chunk_size(qkv.width() * (step + 1)), [&](Index first, Index end) {
    std::vector<const float*> past(step + 1);
    std::vector<float> weights(step + 1);
    for (Index row = first; row < end; row++) {
      if (!needed.has(row)) continue;
      for (Index head = 0; head < heads; head++) {
        auto entry = [&](Index at_step, Index at_row) {
          return kv_cache.floats() + ((at_step * rows + at_row) * heads + head) * entry_size;
        };
        const float* query = qkv.floats() + (row * heads + head) * (key_size + entry_size);
        std::copy_n(query + key_size, entry_size, entry(step, row));
        for (Index earlier = 0; earlier < step; earlier++)
          past[earlier] = entry(earlier, ancestors[row * step + earlier]);
        past[step] = entry(step, row);
        attend(query, past, key_size, value_size, temperature, weights,
               output.floats() + (row * heads + head) * value_size);
      }
    }
  });
}

[[maybe_unused]] const bool attention_ops[] = {
    define_op<cached_attention>(
        "TfengineCachedAttention",
        {"qkv: float", "back_pointers: int32", "kv_cache: float", "mask: bool", "temperature: float"},
        {"output: float", "new_kv_cache: float"}),
};

}  // namespace
