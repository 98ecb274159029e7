// Contracts any axes of two tensors, like einsum, as a batched matmul that needs no transposed copy.
#pragma once
#include <deque>

#include "matmul.h"

// An axis, with its stride in the left operand, the right operand and the result. A tensor without it has stride 0.
struct SharedAxis {
  Index size = 1;
  std::array<Index, 3> strides{};
};

// Sums left * right over the axes that the result lacks.
inline void contract(float* left, float* right, float* result, std::vector<SharedAxis> axes) {
  enum { LEFT, RIGHT, RESULT };
  auto is_last_of_result = [](const SharedAxis& axis) { return axis.size > 1 && axis.strides[RESULT] == 1; };
  if (auto last = std::find_if(axes.begin(), axes.end(), is_last_of_result);
      last != axes.end() && !last->strides[RIGHT]) {
    std::swap(left, right);  // the result's last axis has to come from the right operand
    for (SharedAxis& axis : axes) std::swap(axis.strides[LEFT], axis.strides[RIGHT]);
  }
  std::vector<SharedAxis> rows, columns, summed, batch;
  for (const SharedAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (!axis.strides[RESULT])
      summed.push_back(axis);
    else if (!axis.strides[RIGHT])
      rows.push_back(axis);
    else if (!axis.strides[LEFT] && is_last_of_result(axis))
      columns.push_back(axis);
    else
      batch.push_back(axis);
  }
  std::deque<std::vector<Index>> tables;
  // Flattens a group of axes of one tensor into a single axis, with a table of offsets if there are several.
  auto flatten = [&](const std::vector<SharedAxis>& group, int tensor) {
    if (group.empty()) return Axis{1, 0};
    if (group.size() == 1) return Axis{group[0].size, group[0].strides[tensor]};
    std::vector<Index>& offsets = tables.emplace_back(1, 0);
    for (const SharedAxis& axis : group) {
      std::vector<Index> outer = std::exchange(offsets, {});
      for (Index offset : outer)
        for (Index index = 0; index < axis.size; index++) offsets.push_back(offset + index * axis.strides[tensor]);
    }
    return Axis{Index(offsets.size()), 0, offsets.data()};
  };
  matmul({left, flatten(rows, LEFT), flatten(summed, LEFT)}, {right, flatten(summed, RIGHT), flatten(columns, RIGHT)},
         {result, flatten(rows, RESULT), flatten(columns, RESULT)}, {},
         {flatten(batch, LEFT), flatten(batch, RIGHT), flatten(batch, RESULT)});
}
