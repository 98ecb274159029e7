#pragma once
#include "checks.h"
#include "contraction.h"

// Checks an einsum of dense tensors, whose axes are the letters from "a" on.
inline void expect_contraction(const std::array<std::string, 3>& tensors, const std::vector<Index>& sizes) {
  std::vector<SharedAxis> axes(sizes.size());
  Index elements[3] = {1, 1, 1}, terms = 1;
  for (size_t axis = 0; axis < axes.size(); axis++) terms *= axes[axis].size = sizes[axis];
  for (int tensor = 0; tensor < 3; tensor++)
    for (auto letter = tensors[tensor].rbegin(); letter != tensors[tensor].rend(); letter++) {
      axes[*letter - 'a'].strides[tensor] = elements[tensor];
      elements[tensor] *= sizes[*letter - 'a'];
    }
  Floats left = random_floats(elements[0]), right = random_floats(elements[1]), result = unwritten(elements[2]);
  Doubles expected(elements[2]);
  for (Index term = 0; term < terms; term++) {
    Index at[3] = {}, rest = term;
    for (const SharedAxis& axis : axes) {
      for (int tensor = 0; tensor < 3; tensor++) at[tensor] += rest % axis.size * axis.strides[tensor];
      rest /= axis.size;
    }
    expected[at[2]] += double(left[at[0]]) * right[at[1]];
  }
  contract(left.data(), right.data(), result.data(), axes);
  expect_close(tensors[0] + "," + tensors[1] + "->" + tensors[2], result, expected);
}

CHECK_RESULT(contractions) {
  expect_contraction({"abcd", "aecd", "acbe"}, {5, 9, 3, 17, 21});
  expect_contraction({"acbe", "aecd", "abcd"}, {5, 9, 3, 17, 21});
  expect_contraction({"abc", "cdb", "da"}, {19, 3, 5, 7});
  expect_contraction({"ab", "ab", "a"}, {11, 13});
}
