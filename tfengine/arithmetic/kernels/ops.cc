// The ops: each checks its shapes and calls a kernel. native.py has their gradients.
#include "binding.h"
#include "contraction.h"
#include "cross_entropy.h"
#include "layer_norm.h"
#include "lstm.h"
#include "search.h"

namespace {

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

// Computes y = x * weights + bias on the rows of the mask, and zeros in the others.
// Options: whether the weights are transposed, whether a ReLU follows and, in a search, the sizes of the input's parts.
// The bias may be empty.
void project(Call& call) {
  Array x = call.input(0), weights = call.input(1), bias = call.input(2);
  Matrix right = Matrix::dense(weights.floats(), weights.rows(), weights.width());
  if (call.options.at(0)) right = right.transposed();
  require(x.width() == right.rows.size, "the input does not fit the weights");
  require(!bias.size || bias.size == right.columns.size, "the bias does not fit the weights");
  RowMask rows(call.input(3), x.rows());
  Array y = call.output(0, x.with_width(right.columns.size));
  rows.zero_other_rows(y);
  const Matrix left = rows.select(x), result = rows.select(y);
  const Epilogue epilogue{bias.size ? bias.floats() : nullptr, bool(call.options.at(1))};
  const std::vector<Index> parts(call.options.begin() + 2, call.options.end());
  const bool is_wide = y.width() >= 256;  // or else comparing rows takes as long as multiplying them
  if (!parts.empty() && is_wide && matmul_deduplicated(left, right, result, epilogue, parts)) return;
  matmul(left, right, result, epilogue);
}

// Computes the gradients of the weights and the bias of `project`.
// Options: whether the weights are transposed, and whether there is a bias.
void weight_gradient(Call& call) {
  Array x = call.input(0), d_y = call.input(1);
  require(x.rows() == d_y.rows(), "the gradient does not fit the input");
  RowMask rows(call.input(2), x.rows());
  Matrix left = rows.select(x), right = rows.select(d_y);
  Array d_bias = call.output(1, {call.options.at(1) ? d_y.width() : 0});
  if (d_bias.size) sum_rows(right, d_bias.floats());
  if (call.options.at(0)) std::swap(left, right);
  Array d_weights = call.output(0, {left.columns.size, right.columns.size});
  matmul(left.transposed(), right, Matrix::dense(d_weights.floats(), left.columns.size, right.columns.size));
}

// Multiplies two tensors and sums over the axes that the result lacks.
// Options: a number for each axis of the left operand, then of the right one, then of the result.
void contraction(Call& call) {
  Array operands[] = {call.input(0), call.input(1)};
  const size_t ends[] = {operands[0].shape.size(), operands[0].shape.size() + operands[1].shape.size(),
                         call.options.size()};
  require(ends[1] <= ends[2], "the operands have too many axes");
  std::vector<SharedAxis> axes(ends[2]);
  Shape shape;
  for (size_t tensor = 0, first = 0; tensor < 3; first = ends[tensor++]) {
    Index stride = 1;
    for (size_t place = ends[tensor]; place-- > first;) {
      SharedAxis& axis = axes.at(call.options[place]);
      Index size = tensor < 2 ? operands[tensor].shape[place - first] : axis.size;
      require(!axis.strides[0] || axis.size == size, "the sources differ in the size of an axis that they share");
      axis.size = size;
      axis.strides[tensor] = stride;
      stride *= std::max<Index>(size, 1);
      if (tensor == 2) shape.insert(shape.begin(), size);
    }
  }
  Array result = call.output(0, shape);
  if (operands[0].size && operands[1].size)
    contract(operands[0].floats(), operands[1].floats(), result.floats(), axes);
  else
    std::fill_n(result.floats(), result.size, 0.f);
}

// Checks the first three inputs of an LSTM op, which are the gates, the weights and the lengths.
// Options: whether the LSTM runs backwards in time.
Recurrence make_recurrence(Call& call, const Array& gates) {
  Array weights = call.input(1), given = call.input(2);
  const auto* lengths = static_cast<const std::int32_t*>(given.data);
  require(weights.width() == 4 * weights.rows() && gates.shape == Shape{gates.shape.at(0), given.size, weights.width()},
          "the input does not fit the weights");
  require(std::all_of(lengths, lengths + given.size, [&](Index length) { return length <= gates.shape[0]; }),
          "a sequence is longer than the input");
  return {lengths, given.size, gates.shape[0], weights.rows(), bool(call.options.at(0))};
}

void lstm(Call& call) {
  Array gates = call.output_from(1, 0), weights = call.input(1);
  Recurrence recurrence = make_recurrence(call, gates);
  Array outputs = call.output(0, gates.with_width(weights.rows())), cells = call.output(2, outputs.shape);
  recurrence.forward(weights.floats(), gates.floats(), cells.floats(), outputs.floats());
}

void lstm_gradient(Call& call) {
  Array gates = call.output_from(0, 0), d_outputs = call.output_from(2, 5), weights = call.input(1);
  Array outputs = call.input(3), cells = call.input(4);
  require(d_outputs.shape == outputs.shape, "the gradient does not fit the output");
  make_recurrence(call, gates)
      .backward(weights.floats(), gates.floats(), cells.floats(), outputs.floats(), d_outputs.floats(),
                call.output(1, weights.shape).floats());
}

// Computes one LSTM step. The gates' pre-activations are the sum of the first two inputs.
void lstm_cell(Call& call) {
  Array gates = call.output_from(2, 0), from_state = call.input(1), previous_cell = call.input(2);
  const Index width = previous_cell.width();
  require(gates.shape == from_state.shape && gates.shape == previous_cell.with_width(4 * width),
          "the input does not fit the state");
  float *outputs = call.output(0, previous_cell.shape).floats(), *cells = call.output(1, previous_cell.shape).floats();
  in_parallel(previous_cell.rows(), chunk_size(4 * width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width) {
      float* sums = gates.floats() + 4 * at;
      add_to(sums, from_state.floats() + 4 * at, 4 * width);
      cell_forward(width, sums, previous_cell.floats() + at, cells + at, outputs + at);
    }
  });
}

void lstm_cell_gradient(Call& call) {
  Array gates = call.output_from(0, 0), d_cells = call.output_from(1, 4);
  Array previous_cell = call.input(1), cells = call.input(2), d_outputs = call.input(3);
  require(d_cells.shape == cells.shape && d_outputs.shape == cells.shape, "the gradient does not fit the state");
  const Index width = cells.width();
  in_parallel(cells.rows(), chunk_size(4 * width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      cell_backward(width, gates.floats() + 4 * at, previous_cell.floats() + at, cells.floats() + at,
                    d_outputs.floats() + at, d_cells.floats() + at, gates.floats() + 4 * at);
  });
}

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

// Normalises each row of `x`, then applies the scale and the bias.
void layer_norm(Call& call) {
  Array x = call.input(0), scale = call.input(1), bias = call.input(2), y = call.output(0, x.shape);
  const Index width = x.width();
  const float epsilon = *call.input(3).floats();
  require(scale.size == width && bias.size == width, "the input does not fit the scale");
  in_parallel(x.rows(), chunk_size(width), [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      norm_forward(width, epsilon, x.floats() + at, scale.floats(), bias.floats(), y.floats() + at);
  });
}

void layer_norm_gradient(Call& call) {
  Array x = call.input(0), scale = call.input(1), d_y = call.input(3), d_x = call.output(0, x.shape);
  const Index width = x.width(), chunk = std::max<Index>(chunk_size(width), 32), chunks = ceil_div(x.rows(), chunk);
  const float epsilon = *call.input(2).floats();
  require(d_y.shape == x.shape, "the gradient does not fit the input");
  std::vector<float> d_scales(chunks * width), d_biases(chunks * width);  // added in order afterwards, to be repeatable
  in_parallel(x.rows(), chunk, [&](Index first, Index end) {
    for (Index at = first * width; at < end * width; at += width)
      norm_backward(width, epsilon, x.floats() + at, scale.floats(), d_y.floats() + at, d_x.floats() + at,
                    &d_scales[first / chunk * width], &d_biases[first / chunk * width]);
  });
  sum_rows(Matrix::dense(d_scales.data(), chunks, width), call.output(1, {width}).floats());
  sum_rows(Matrix::dense(d_biases.data(), chunks, width), call.output(2, {width}).floats());
}

// The rows of the logits that a loss is computed on, in rising order, each with its label.
struct LabelledRows {
  const std::int32_t *rows, *labels;
  Index count;
  Smoothing smoothing;

  LabelledRows(Call& call, const Array& logits) : smoothing(*call.input(3).floats(), logits.width()) {
    const Array given_rows = call.input(1), given_labels = call.input(2);
    rows = static_cast<const std::int32_t*>(given_rows.data);
    labels = static_cast<const std::int32_t*>(given_labels.data);
    count = given_rows.size;
    require(given_labels.size == count, "the labels do not fit the logits");
    for (Index at = 0; at < count; at++) {
      require((at ? rows[at - 1] : -1) < rows[at] && rows[at] < logits.rows(), "a row lies outside the logits");
      require(0 <= labels[at] && labels[at] < logits.width(), "a label lies outside the classes");
    }
  }
};

// Computes the loss and the best class of some rows, and the two numbers that normalise each row's softmax.
void cross_entropy(Call& call) {
  const Array logits = call.input(0);
  const LabelledRows given(call, logits);
  const Index classes = logits.width();
  float *losses = call.output(0, {given.count}).floats(), *best = call.output(1, {given.count}).floats();
  float* normalizers = call.output(2, {given.count, 2}).floats();
  in_parallel(given.count, chunk_size(classes), [&](Index first, Index end) {
    for (Index at = first; at < end; at++) {
      const float* row = logits.floats() + given.rows[at] * classes;
      const RowLoss result = cross_entropy_forward(classes, row, given.labels[at], given.smoothing);
      losses[at] = result.loss;
      best[at] = result.best;
      normalizers[2 * at] = result.maximum;
      normalizers[2 * at + 1] = result.sum;
    }
  });
}

void cross_entropy_gradient(Call& call) {
  const Array d_logits = call.output_from(0, 0), normalizers = call.input(4), d_losses = call.input(5);
  const LabelledRows given(call, d_logits);
  const Index classes = d_logits.width();
  require(d_losses.size == given.count && normalizers.size == 2 * given.count, "the gradient does not fit the loss");
  in_parallel(d_logits.rows(), chunk_size(classes), [&](Index first, Index end) {
    Index at = std::lower_bound(given.rows, given.rows + given.count, first) - given.rows;
    for (Index row = first; row < end; row++) {
      float* logits = d_logits.floats() + row * classes;
      if (at == given.count || given.rows[at] != row) {
        std::fill_n(logits, classes, 0.f);
        continue;
      }
      const float* normalizer = normalizers.floats() + 2 * at;
      cross_entropy_backward(classes, logits, given.labels[at], given.smoothing, normalizer[0], normalizer[1],
                             d_losses.floats()[at]);
      at++;
    }
  });
}

[[maybe_unused]] const bool defined[] = {
    define_op<cross_entropy>("TfengineCrossEntropy",
                             {"logits: float", "rows: int32", "labels: int32", "smoothing: float"},
                             {"losses: float", "best: float", "normalizers: float"}),
    define_op<cross_entropy_gradient>(
        "TfengineCrossEntropyGradient",
        {"logits: float", "rows: int32", "labels: int32", "smoothing: float", "normalizers: float", "d_losses: float"},
        {"d_logits: float"}),
    define_op<project>("TfengineMatmul", {"x: float", "weights: float", "bias: float", "mask: bool"}, {"y: float"}),
    define_op<weight_gradient>("TfengineWeightGradient", {"x: float", "d_y: float", "mask: bool"},
                               {"d_weights: float", "d_bias: float"}),
    define_op<contraction>("TfengineContraction", {"left: float", "right: float"}, {"result: float"}),
    define_op<lstm>("TfengineLstm", {"projected: float", "weights: float", "lengths: int32"},
                    {"outputs: float", "gates: float", "cells: float"}),
    define_op<lstm_gradient>(
        "TfengineLstmGradient",
        {"gates: float", "weights: float", "lengths: int32", "outputs: float", "cells: float", "d_outputs: float"},
        {"d_projected: float", "d_weights: float", "scratch: float"}),
    define_op<lstm_cell>("TfengineLstmCell", {"from_input: float", "from_state: float", "previous_cell: float"},
                         {"output: float", "cell: float", "gates: float"}),
    define_op<lstm_cell_gradient>(
        "TfengineLstmCellGradient",
        {"gates: float", "previous_cell: float", "cell: float", "d_output: float", "d_cell: float"},
        {"d_gates: float", "d_previous_cell: float"}),
    define_op<cached_attention>(
        "TfengineCachedAttention",
        {"qkv: float", "back_pointers: int32", "kv_cache: float", "mask: bool", "temperature: float"},
        {"output: float", "new_kv_cache: float"}),
    define_op<layer_norm>("TfengineLayerNorm", {"x: float", "scale: float", "bias: float", "epsilon: float"},
                          {"y: float"}),
    define_op<layer_norm_gradient>("TfengineLayerNormGradient",
                                   {"x: float", "scale: float", "epsilon: float", "d_y: float"},
                                   {"d_x: float", "d_scale: float", "d_bias: float"}),
};

}  // namespace

extern "C" __attribute__((visibility("default"))) void tfengine_use_threads(int count) {
  Threads::shared().resize(count);
}
