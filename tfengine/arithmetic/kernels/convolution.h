// Convolution over up to three axes, and its gradients. The filter is [taps, input channels of a group, outputs].
#pragma once
#include <numeric>

#include "direct_convolution.h"
#include "matmul.h"
#include "windows.h"

// A convolution from `sweep.source` to `sweep.target`. Results that no span covers are 0, and have no gradient.
class Convolution {
 public:
  explicit Convolution(Sweep sweep, Precision precision = Precision::FLOAT32)
      : sweep_(std::move(sweep)),
        precision_(precision),
        is_depthwise_(sweep_.groups == sweep_.source.channels && sweep_.groups == sweep_.target.channels &&
                      sweep_.groups > 1) {
    if (is_depthwise_) sweep_.groups = 1;  // its kernel takes the channels side by side
  }

  // Writes the target. `bias` may be null.
  void forward(float* filter, const float* bias, bool has_relu) const {
    zero_outside(sweep_.target, [&](Index sequence, int axis) { return sweep_.spans[sequence][axis].count; });
    multiply(sweep_, filter, bias, has_relu);
  }

  // Takes the target for the gradient of the output, and writes that of the input to the source.
  //
  // The inputs at one phase of the strides meet the same taps, so their gradient is a convolution by those taps.
  void input_gradient(const float* filter) const {
    const ByAxis<Window>& windows = sweep_.windows;
    const bool skips_inputs = std::any_of(windows.begin(), windows.end(), [](const Window& window) {
      return window.size < window.stride || std::gcd(window.stride, window.dilation) > 1;
    });
    zero_outside(sweep_.source, [&](Index sequence, int axis) { return skips_inputs ? 0 : reach(sequence, axis); });
    for (const Phase& first : phases(windows[0]))
      for (const Phase& second : phases(windows[1]))
        for (const Phase& third : phases(windows[2])) {
          const ByAxis<Phase> phase{first, second, third};
          multiply(sweep_back(phase), filter_back(filter, phase).data(), nullptr, false);
        }
  }

  // Takes the target for the gradient of the output, and writes those of the filter and of the bias, which may be null.
  void filter_gradient(float* d_filter, float* d_bias) const {
    const Index outputs = sweep_.target.channels, size = sweep_.taps() * group_inputs() * outputs;
    std::fill_n(d_filter, size, 0.f);
    if (d_bias) std::fill_n(d_bias, outputs, 0.f);
    WindowBlocks(sweep_).for_each([&](const WindowBlock& block) {
      // A small filter is too few tasks by itself, so parts of the windows get sums of their own.
      const Index rows = block.targets.size, part_rows = is_direct(sweep_) ? 128 : size <= 8192 ? 512 : rows;
      const Index parts = ceil_div(rows, part_rows);
      const Buffer filters(parts * size), biases(parts * outputs);
      const Index slices = is_direct(sweep_) ? ceil_div(outputs, CHANNELS) : 1;
      Threads::shared().run(parts * slices, [&](Index task) {
        const Index index = task / slices, first = task % slices * CHANNELS;
        const Index count = is_direct(sweep_) ? std::min(CHANNELS, outputs - first) : outputs;
        const WindowBlock part = block.part(index * part_rows, part_rows);
        multiply_transposed(part, first, count, filters.data() + index * size);
        if (d_bias)
          sum_rows({sweep_.target.data + first, part.targets, {count, 1}}, biases.data() + index * outputs + first);
      });
      add_parts(d_filter, filters.data(), parts, size);
      if (d_bias) add_parts(d_bias, biases.data(), parts, outputs);
    });
  }

 private:
  static constexpr Index CHANNELS = 64;  // of one task of a direct product

  // The taps that meet the positions `remainder` modulo the stride, counted from the start of the padding.
  struct Phase {
    Index remainder, last_tap, taps_apart;
    Window window;  // over the gradient of the output, from the last tap back
  };

  Index group_inputs() const { return is_depthwise_ ? 1 : sweep_.source.channels / sweep_.groups; }

  // A matmul over windows of a few numbers, such as raw samples, would take longer to store its sums than to make them.
  bool is_direct(const Sweep& sweep) const {
    return is_depthwise_ || (sweep.groups == 1 && sweep.depth() <= 16 && sweep.target.channels >= 16);
  }

  // Returns the left operand of a direct product for the channels from `first` on: [windows, rows of the filter].
  Matrix direct_operand(const Sweep& sweep, const WindowBlock& block, Index first) const {
    if (!is_depthwise_) return block.windows;
    return {block.windows.data + first, block.windows.rows, {sweep.taps(), sweep.source.channels}};
  }

  auto direct_kernel() const { return is_depthwise_ ? multiply_channels<true> : multiply_channels<false>; }

  // Returns how many positions of a sequence's input some window reads.
  Index reach(Index sequence, int axis) const {
    const Span& span = sweep_.spans[sequence][axis];
    const Window& window = sweep_.windows[axis];
    const Index end = span.start + (span.count - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    return span.count ? std::clamp<Index>(end, 0, span.length) : 0;
  }

  // Makes `grid` 0 from `covered(sequence, axis)` on.
  void zero_outside(const Grid& grid, const std::function<Index(Index, int)>& covered) const {
    std::vector<Index> offsets;
    for (Index sequence = 0; sequence < Index(sweep_.spans.size()); sequence++) {
      const bool has_whole_frames = covered(sequence, 1) == grid.sizes[1] && covered(sequence, 2) == grid.sizes[2];
      for (Index at = has_whole_frames ? covered(sequence, 0) : 0; at < grid.sizes[0]; at++)
        offsets.push_back(grid.offset(sequence, at));
    }
    const Index frame = grid.offset(0, 1);
    in_parallel(offsets.size(), 4 * chunk_size(frame), [&](Index first, Index end) {
      for (Index at = first; at < end; at++) std::fill_n(grid.data + offsets[at], frame, 0.f);
    });
  }

  // Writes the product of each window of `sweep` and the filter to its target.
  void multiply(const Sweep& sweep, float* filter, const float* bias, bool has_relu) const {
    const Index outputs = sweep.target.channels, groups = sweep.groups, width = outputs / groups;
    WindowBlocks(sweep).for_each([&](const WindowBlock& block) {
      if (is_direct(sweep)) return multiply_directly(sweep, block, filter, bias, has_relu);
      const Matrix right{filter, {sweep.depth(), outputs}, {width, 1}};
      const Matrix result{sweep.target.data, block.targets, {width, 1}};
      if (groups == 1) return matmul(block.windows, right, result, {bias, has_relu}, SINGLE, precision_);
      matmul(block.windows, right, result, {}, {Axis{groups, block.group_stride}, {groups, width}, {groups, width}},
             precision_);
      // The matmuls of a batch would share one bias.
      in_parallel(bias || has_relu ? block.targets.size : 0, chunk_size(outputs), [&](Index first, Index end) {
        for (Index row = first; row < end; row++)
          for (Index at = 0, count; (count = outputs - at) > 0; at += LANES) {
            const Vector sum = load(result.at(row, at), count) + (bias ? load(bias + at, count) : Vector{});
            store(result.at(row, at), has_relu ? relu(sum) : sum, count);
          }
      });
    });
  }

  void multiply_directly(const Sweep& sweep, const WindowBlock& block, float* filter, const float* bias,
                         bool has_relu) const {
    const Index channels = sweep.target.channels, width = is_depthwise_ ? std::min(CHANNELS, channels) : channels;
    const Axis filter_rows{is_depthwise_ ? sweep.taps() : sweep.depth(), channels};
    const Index rows = ceil_div(4 * chunk_size(filter_rows.size * width), DIRECT_ROWS) * DIRECT_ROWS;
    const Index slices = ceil_div(channels, width);
    Threads::shared().run(ceil_div(block.targets.size, rows) * slices, [&](Index task) {
      const WindowBlock part = block.part(task / slices * rows, rows);
      const Index first = task % slices * width;
      direct_kernel()(direct_operand(sweep, part, first), {filter + first, filter_rows},
                      {sweep.target.data + first, part.targets}, std::min(width, channels - first),
                      bias ? bias + first : nullptr, has_relu);
    });
  }

  // Writes the share of some windows in the filter's gradient: in a direct product, for `count` channels from `first`.
  void multiply_transposed(const WindowBlock& block, Index first, Index count, float* d_filter) const {
    const Index outputs = sweep_.target.channels, groups = sweep_.groups, width = outputs / groups;
    if (is_direct(sweep_)) {
      const Matrix left = direct_operand(sweep_, block, first).transposed();
      return direct_kernel()(left, {sweep_.target.data + first, block.targets},
                             {d_filter + first, {left.rows.size, outputs}}, count, nullptr, false);
    }
    matmul(block.windows.transposed(), {sweep_.target.data, block.targets, {width, 1}},
           {d_filter, {sweep_.depth(), outputs}, {width, 1}}, {},
           {Axis{groups, block.group_stride}, {groups, width}, {groups, width}}, precision_);
  }

  static void add_parts(float* sums, const float* values, Index parts, Index size) {
    in_parallel(size, ceil_div(chunk_size(parts), 64) * 64, [&](Index first, Index end) {
      for (Index part = 0; part < parts; part++) add_to(sums + first, values + part * size + first, end - first);
    });
  }

  // Returns the phases that have taps.
  static std::vector<Phase> phases(const Window& window) {
    const Index common = std::gcd(window.stride, window.dilation), apart = window.stride / common;
    std::vector<Phase> found;
    for (Index tap = 0; tap < std::min(apart, window.size); tap++) {
      const Index taps = ceil_div(window.size - tap, apart);
      found.push_back({tap * window.dilation % window.stride, tap + (taps - 1) * apart, apart,
                       Window{taps, 1, window.dilation / common}});
    }
    return found;
  }

  // Returns the sweep from the gradient of the output to that of the inputs at one phase.
  Sweep sweep_back(const ByAxis<Phase>& phase) const {
    Sweep back{sweep_.target, sweep_.source, sweep_.groups, {}, sweep_.spans};
    for (int axis = 0; axis < 3; axis++) {
      const Window& window = sweep_.windows[axis];
      back.windows[axis] = phase[axis].window;
      back.target_steps[axis] = window.stride;
      for (Index sequence = 0; sequence < Index(back.spans.size()); sequence++) {
        const Span& span = sweep_.spans[sequence][axis];
        const Index first = ((phase[axis].remainder + span.start) % window.stride + window.stride) % window.stride;
        const Index count = ceil_div(std::max<Index>(reach(sequence, axis) - first, 0), window.stride);
        const Index start = (first - span.start - phase[axis].last_tap * window.dilation) / window.stride;  // exact
        back.spans[sequence][axis] = {count, start, span.count, first};
      }
    }
    return back;
  }

  // Returns the filter for `sweep_back`: the taps of the phase in reverse, with inputs and outputs swapped in each
  // group.
  Buffer filter_back(const float* filter, const ByAxis<Phase>& phase) const {
    const Index inputs = sweep_.source.channels, outputs = sweep_.target.channels;
    const Index height = group_inputs(), groups = inputs / height, width = outputs / groups;
    std::vector<Index> taps{0};
    for (int axis = 0; axis < 3; axis++)
      for (Index outer : std::exchange(taps, {}))
        for (Index tap = 0; tap < phase[axis].window.size; tap++)
          taps.push_back(outer * sweep_.windows[axis].size + phase[axis].last_tap - tap * phase[axis].taps_apart);
    Buffer swapped(taps.size() * width * inputs);
    const Index strips = ceil_div(height, 16);  // of rows, so that whole cache lines are read and written
    in_parallel(taps.size() * strips, chunk_size(16 * outputs), [&](Index first, Index end) {
      for (Index task = first; task < end; task++) {
        const Index tap = task / strips, top = task % strips * 16, bottom = std::min(top + 16, height);
        const float* from = filter + taps[tap] * height * outputs;
        float* to = swapped.data() + tap * width * inputs;
        for (Index group = 0; group < groups; group++)
          for (Index column = 0; column < width; column++)
            for (Index row = top; row < bottom; row++)
              to[column * inputs + group * height + row] = from[row * outputs + group * width + column];
      }
    });
    return swapped;
  }

  Sweep sweep_;
  Precision precision_;  // of the matmuls. A direct product is float32
  bool is_depthwise_;
};
