// The rows of an op's input that are not padding.
#pragma once
#include <deque>

#include "binding.h"
#include "matmul.h"

// The rows where a boolean mask is true. A scalar mask selects all rows.
class RowMask {
 public:
  RowMask(const Array& mask, Index rows) : marks_(static_cast<const bool*>(mask.data)), rows_(rows) {
    require(mask.shape.empty() || mask.size == rows, "the mask does not fit the rows");
    has_all_ = mask.shape.empty() || std::all_of(marks_, marks_ + rows, [](bool mark) { return mark; });
  }

  // Returns the selected rows of `x` as a matrix, without copying them.
  Matrix select(const Array& x) {
    if (has_all_) return Matrix::dense(x.floats(), rows_, x.width());
    std::vector<Index>& offsets = tables_.emplace_back();
    for (Index row = 0; row < rows_; row++)
      if (marks_[row]) offsets.push_back(row * x.width());
    return {x.floats(), {Index(offsets.size()), 0, offsets.data()}, {x.width(), 1}};
  }

  bool has(Index row) const { return has_all_ || marks_[row]; }

  void zero_other_rows(const Array& x) const {
    const Index width = x.width();
    in_parallel(has_all_ ? 0 : rows_, 4 * chunk_size(width), [&](Index first, Index end) {
      for (Index row = first; row < end; row++)
        if (!marks_[row]) std::fill_n(x.floats() + row * width, width, 0.f);
    });
  }

 private:
  const bool* marks_;
  Index rows_;
  bool has_all_;
  std::deque<std::vector<Index>> tables_;
};
