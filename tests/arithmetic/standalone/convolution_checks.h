#pragma once
#include "checks.h"
#include "convolution.h"

// A convolution with "same" padding, on sequences of some lengths along the first axis.
struct ConvolutionCase {
  std::vector<Index> lengths;
  ByAxis<Index> sizes;
  ByAxis<Window> windows;
  Index inputs, outputs, groups;
  ByAxis<Index> counts{ceil_div(sizes[0], windows[0].stride), ceil_div(sizes[1], windows[1].stride),
                       ceil_div(sizes[2], windows[2].stride)};
  Index sequences = lengths.size(), taps = windows[0].size * windows[1].size * windows[2].size;
  Floats x = random_floats(sequences * sizes[0] * sizes[1] * sizes[2] * inputs), d_x = unwritten(x.size());
  Floats y = unwritten(sequences * counts[0] * counts[1] * counts[2] * outputs), d_y = random_floats(y.size());
  Floats filter = random_floats(taps * inputs / groups * outputs), d_filter = unwritten(filter.size());
  Floats bias = random_floats(outputs), d_bias = unwritten(outputs);

  Span span(Index sequence, int axis) const {
    const Index length = axis ? sizes[axis] : lengths[sequence];
    return {ceil_div(length, windows[axis].stride), -(windows[axis].size - 1) * windows[axis].dilation / 2, length};
  }

  Convolution kernel(Floats& source, Floats& target) const {
    Sweep sweep{{source.data(), sizes, inputs}, {target.data(), counts, outputs}, groups, windows, {}};
    for (Index at = 0; at < sequences; at++) sweep.spans.push_back({span(at, 0), span(at, 1), span(at, 2)});
    return Convolution(sweep);
  }

  Doubles plain(const Doubles& x, const Doubles& filter, const Doubles& bias) const {
    Doubles result(y.size());
    const Index height = inputs / groups;
    for (Index place = 0; place < Index(y.size()) / outputs; place++) {
      const ByAxis<Index> window{place / counts[2] / counts[1] % counts[0], place / counts[2] % counts[1],
                                 place % counts[2]};
      const Index sequence = place / counts[2] / counts[1] / counts[0];
      if (window[0] >= span(sequence, 0).count) continue;
      std::copy(bias.begin(), bias.end(), &result[place * outputs]);
      for (Index tap = 0; tap < taps; tap++) {
        Index from = sequence, inner_taps = taps;
        bool is_inside = true;
        for (int axis = 0; axis < 3; axis++) {
          const auto [size, stride, dilation] = windows[axis];
          const Index at =
              span(sequence, axis).start + window[axis] * stride + tap / (inner_taps /= size) % size * dilation;
          is_inside &= 0 <= at && at < span(sequence, axis).length;
          from = from * sizes[axis] + at;
        }
        for (Index output = 0; output < outputs && is_inside; output++)
          for (Index input = 0, first = output / (outputs / groups) * height; input < height; input++)
            result[place * outputs + output] +=
                x[from * inputs + first + input] * filter[(tap * height + input) * outputs + output];
      }
    }
    return result;
  }

  void check() {
    const std::string shape = " of " + shape_text({taps, inputs, outputs, groups});
    const Doubles a = doubles(x), b = doubles(filter), c = doubles(bias);
    Doubles expected = plain(a, b, c);
    kernel(x, y).forward(filter.data(), bias.data(), false);
    expect_close("y" + shape, y, expected);
    kernel(x, y).forward(filter.data(), bias.data(), true);
    for (double& value : expected) value = std::max(value, 0.);
    expect_close("y with a ReLU" + shape, y, expected);
    kernel(d_x, d_y).input_gradient(filter.data());
    kernel(x, d_y).filter_gradient(d_filter.data(), d_bias.data());
    expect_gradient("d_x" + shape, d_x, x, [&](const Doubles& moved) { return dot(plain(moved, b, c), d_y); });
    expect_gradient("d_filter" + shape, d_filter, filter,
                    [&](const Doubles& moved) { return dot(plain(a, moved, c), d_y); });
    expect_gradient("d_bias" + shape, d_bias, bias, [&](const Doubles& moved) { return dot(plain(a, b, moved), d_y); });
  }
};

CHECK_RESULT(convolution_over_time) {
  ConvolutionCase{{23, 0, 10}, {23, 1, 1}, {{{3}}}, 7, 19, 1}.check();
  ConvolutionCase{{17, 20}, {20, 1, 1}, {{{4, 2, 2}}}, 6, 9, 3}.check();
  ConvolutionCase{{701, 650}, {701, 1, 1}, {{{10, 5}}}, 1, 17, 1}.check();
}

CHECK_RESULT(depthwise_convolution) { ConvolutionCase{{131, 9}, {131, 1, 1}, {{{5}}}, 67, 67, 67}.check(); }

CHECK_RESULT(convolution_over_several_axes) {
  ConvolutionCase{{9, 6}, {9, 7, 1}, {{{3, 2}, {3, 2}}}, 3, 5, 1}.check();
  ConvolutionCase{{5}, {5, 4, 3}, {{{2, 3}, {3}, {2, 1, 2}}}, 2, 3, 1}.check();
}

CHECK_WORK(convolution_of_one_sequence_fills_the_threads) {
  ConvolutionCase dense{{250}, {250, 1, 1}, {{{3}}}, 128, 128, 1},
      depthwise{{500}, {500, 1, 1}, {{{31}}}, 512, 512, 512};
  for (ConvolutionCase* c : {&dense, &depthwise}) {
    const std::string kind = c == &dense ? " of a dense convolution" : " of a depthwise convolution";
    expect_work_for_all("y" + kind, [&] { c->kernel(c->x, c->y).forward(c->filter.data(), nullptr, false); });
    expect_work_for_all("d_x" + kind, [&] { c->kernel(c->d_x, c->d_y).input_gradient(c->filter.data()); });
    expect_work_for_all("d_filter" + kind,
                        [&] { c->kernel(c->x, c->d_y).filter_gradient(c->d_filter.data(), nullptr); });
  }
}
