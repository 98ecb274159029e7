#pragma once
#include "checks.h"
#include "masked_softmax.h"

CHECK_RESULT(masked_softmax_of_a_row) {
  for (Index length : {1, 16, 77}) {
    Floats x = random_floats(length, 3), y = unwritten(length), d_x = y;
    for (float& value : x) value -= 100;  // so that an unused lane, which is 0, would be the maximum
    const Floats d_y = random_floats(length);
    masked_softmax_forward(x.data(), y.data(), length);
    masked_softmax_backward(y.data(), d_y.data(), d_x.data(), length);
    expect_close("y", y, softmax_of(doubles(x)));
    expect_gradient("d_x", d_x, x, [&](const Doubles& moved) { return dot(softmax_of(moved), d_y); });
  }
}
