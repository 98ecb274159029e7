// A right operand that is packed once, for many small matmuls.
#pragma once
#include "matmul.h"

class PackedMatrix {
 public:
  explicit PackedMatrix(const Matrix& x, Precision precision = Precision::FLOAT32)
      : depth_(x.rows.size),
        panel_stride_(panel_stride(depth_)),
        precision_(precision),
        panels_(ceil_div(x.columns.size, PANEL) * panel_stride_) {
    in_parallel(x.columns.size, round_up(chunk_size(depth_), PANEL), [&](Index first, Index end) {
      pack_block({x.data, x.rows, x.columns.part(first, end - first)}, panels_.data() + first / PANEL * panel_stride_,
                 precision);
    });
  }

  // Adds the products of `rows` rows and the columns from `first` to `end` to those columns of `result`.
  // Alternating `backwards` starts each call with the panels that are still in the CPU's cache.
  void multiply_add(Index rows, float* const* left, float* const* result, Index first, Index end,
                    bool backwards) const {
    const bool is_narrow = precision_ == Precision::BFLOAT16;
    const Index words = is_narrow ? BFloat16::words(depth_) : depth_;
    if (is_narrow) {
      thread_local Buffer copy;
      thread_local std::vector<float*> copied_rows;
      copy.reserve(rows * (words + LINE));
      copied_rows.resize(rows);
      for (Index row = 0; row < rows; row++)
        BFloat16::narrow_row(left[row], depth_, copied_rows[row] = copy.data() + row * (words + LINE));
      left = copied_rows.data();
    }
    const auto multiply = is_narrow ? multiply_rows<BFloat16> : multiply_rows<Float32>;
    for (Index index = 0, count = ceil_div(end, PANEL) - first / PANEL; index < count; index++) {
      const Index panel = first / PANEL + (backwards ? count - 1 - index : index),
                  column = std::max(first, panel * PANEL);
      const float* data = panels_.data() + panel * panel_stride_ + column % PANEL;
      multiply({left, result, rows, 1, column},
               Panels::packed(data, words, std::min(end, (panel + 1) * PANEL) - column), {nullptr, false, true});
    }
  }

 private:
  Index depth_, panel_stride_;
  Precision precision_;
  Buffer panels_;
};
