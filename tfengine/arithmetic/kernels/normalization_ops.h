// The ops of batch norm, of norms over time, and of RMS norm.
#pragma once
#include "binding.h"
#include "matmul.h"
#include "normalization.h"
#include "rms_norm.h"

namespace {

// An input as matrices whose rows are the axes from the first option up to the second. A scalar mask selects all rows.
struct ColumnsOf : Columns {
  Shape statistics;  // the input's shape, with size 1 on those axes

  ColumnsOf(const Call& call, const Array& x, const Array& given_mask = {}) : Columns{}, statistics(x.shape) {
    const Index first = call.options.at(0), end = call.options.at(1), rank = x.shape.size();
    require(0 <= first && first <= end && end <= rank, "the input has too few axes");
    auto size = [&](Index from, Index to) { return product(Shape(x.shape.begin() + from, x.shape.begin() + to)); };
    matrices = size(0, first);
    rows = size(first, end);
    width = size(end, rank);
    std::fill(statistics.begin() + first, statistics.begin() + end, 1);
    if (given_mask.shape.empty()) return;
    require(given_mask.size == matrices * rows, "the mask does not fit the rows");
    mask = static_cast<const bool*>(given_mask.data);
  }

  const float* checked(const Array& statistic) const {
    require(statistic.shape == statistics, "the statistics do not fit the input");
    return statistic.floats();
  }
};

void moments(Call& call) {
  const Array x = call.input(0);
  const ColumnsOf columns(call, x, call.input(1));
  column_moments(columns, x.floats(), call.output(0, columns.statistics).floats(),
                 call.output(1, columns.statistics).floats(), call.output(2, columns.statistics).floats());
}

void affine_map(Call& call) {
  const Array y = call.output_reusing(0, 0), x = call.input(0);
  const ColumnsOf columns(call, x, call.input(4));
  normalize_columns(columns, x.floats(), columns.checked(call.input(1)), columns.checked(call.input(2)),
                    columns.checked(call.input(3)), y.floats());
}

void affine_map_gradient(Call& call) {
  const Array d_x = call.output_reusing(0, 3), x = call.input(0), d_y = call.input(3);
  require(d_y.shape == x.shape, "the gradient does not fit the input");
  const ColumnsOf columns(call, x);
  normalize_columns_backward(columns, x.floats(), columns.checked(call.input(1)), columns.checked(call.input(2)),
                             d_y.floats(), d_x.floats(), call.output(1, columns.statistics).floats(),
                             call.output(2, columns.statistics).floats());
}

void rms_norm(Call& call) {
  const Array x = call.input(0), scale = call.input(1), y = call.output(0, x.shape);
  const Index width = x.width();
  const float epsilon = *call.input(2).floats();
  require(scale.size == width, "the input does not fit the scale");
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      rms_norm_forward(width, epsilon, x.floats() + at, scale.floats(), y.floats() + at);
  });
}

void rms_norm_gradient(Call& call) {
  const Array x = call.input(0), scale = call.input(1), d_y = call.input(3), d_x = call.output(0, x.shape);
  const Index width = x.width(), chunk = std::max<Index>(chunk_size(width), 16), chunks = ceil_div(x.rows(), chunk);
  const float epsilon = *call.input(2).floats();
  require(d_y.shape == x.shape && scale.size == width, "the gradient does not fit the input");
  std::vector<float> d_scales(chunks * width);  // added in order afterwards, to be repeatable
  in_parallel(x.rows(), chunk, [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      rms_norm_backward(width, epsilon, x.floats() + at, scale.floats(), d_y.floats() + at, d_x.floats() + at,
                        &d_scales[first / chunk * width]);
  });
  sum_rows(Matrix::dense(d_scales.data(), chunks, width), call.output(1, {width}).floats());
}

[[maybe_unused]] const bool normalization_ops[] = {
    define_op<moments>("TfengineMoments", {"x: float", "mask: bool"},
                       {"mean: float", "variance: float", "count: float"}),
    // The gradient of the moments is an affine map of the centred input too.
    define_op<affine_map>("TfengineMomentsGradient",
                          {"x: float", "mean: float", "factor: float", "shift: float", "mask: bool"}, {"d_x: float"}),
    define_op<affine_map>("TfengineNormalize",
                          {"x: float", "mean: float", "factor: float", "shift: float", "mask: bool"}, {"y: float"}),
    define_op<affine_map_gradient>("TfengineNormalizeGradient",
                                   {"x: float", "mean: float", "factor: float", "d_y: float"},
                                   {"d_x: float", "d_factor: float", "d_shift: float"}),
    define_op<rms_norm>("TfengineRmsNorm", {"x: float", "scale: float", "epsilon: float"}, {"y: float"}),
    define_op<rms_norm_gradient>("TfengineRmsNormGradient",
                                 {"x: float", "scale: float", "epsilon: float", "d_y: float"},
                                 {"d_x: float", "d_scale: float"}),
};

}  // namespace
