// A sum of products over any axes of two tensors, as a batch of matrix products that reads both where they lie.
#pragma once
#include <deque>

#include "product.h"

// An axis, with its stride in the left factor, the right factor and the result. Where it is lacking, that is 0.
struct SharedAxis {
  Index size = 1;
  std::array<Index, 3> strides{};
};

inline void contract(float* left, float* right, float* result, std::vector<SharedAxis> axes) {
  enum { LEFT, RIGHT, RESULT };
  auto is_across = [](const SharedAxis& axis) { return axis.size > 1 && axis.strides[RESULT] == 1; };
  if (auto last = std::find_if(axes.begin(), axes.end(), is_across); last != axes.end() && !last->strides[RIGHT]) {
    std::swap(left, right);  // the result's last axis has to come from the right factor
    for (SharedAxis& axis : axes) std::swap(axis.strides[LEFT], axis.strides[RIGHT]);
  }
  std::vector<SharedAxis> rows, columns, summed, batch;
  for (const SharedAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (!axis.strides[RESULT]) summed.push_back(axis);
    else if (!axis.strides[RIGHT]) rows.push_back(axis);
    else if (!axis.strides[LEFT] && is_across(axis)) columns.push_back(axis);
    else batch.push_back(axis);
  }
  std::deque<std::vector<Index>> tables;
  auto joined = [&](const std::vector<SharedAxis>& group, int tensor) {
    if (group.size() < 2) return group.empty() ? Axis{1, 0} : Axis{group[0].size, group[0].strides[tensor]};
    std::vector<Index>& offsets = tables.emplace_back(1, 0);
    for (const SharedAxis& axis : group) {
      std::vector<Index> outer = std::exchange(offsets, {});
      for (Index offset : outer)
        for (Index index = 0; index < axis.size; index++) offsets.push_back(offset + index * axis.strides[tensor]);
    }
    return Axis{Index(offsets.size()), 0, offsets.data()};
  };
  multiply({left, joined(rows, LEFT), joined(summed, LEFT)}, {right, joined(summed, RIGHT), joined(columns, RIGHT)},
           {result, joined(rows, RESULT), joined(columns, RESULT)}, {},
           {joined(batch, LEFT), joined(batch, RIGHT), joined(batch, RESULT)});
}
