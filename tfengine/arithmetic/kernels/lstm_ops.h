// The ops of the LSTM, for whole sequences and for one step.
#pragma once
#include "binding.h"
#include "lstm.h"

namespace {

// Checks the first three inputs of an LSTM op, which are the gates, the weights and the lengths.
// Options: whether the LSTM runs backwards in time, and the `Precision`.
Recurrence make_recurrence(Call& call, const Array& gates) {
  Array weights = call.input(1), given = call.input(2);
  const auto* lengths = static_cast<const std::int32_t*>(given.data);
  require(weights.width() == 4 * weights.rows() && gates.shape == Shape{gates.shape.at(0), given.size, weights.width()},
          "the input does not fit the weights");
  require(std::all_of(lengths, lengths + given.size, [&](Index length) { return length <= gates.shape[0]; }),
          "a sequence is longer than the input");
  return {lengths, given.size, gates.shape[0], weights.rows(), bool(call.options.at(0)), Precision(call.options.at(1))};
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
      cell_forward(width, width, sums, previous_cell.floats() + at, cells + at, outputs + at);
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
      cell_backward(width, width, gates.floats() + 4 * at, previous_cell.floats() + at, cells.floats() + at,
                    d_outputs.floats() + at, d_cells.floats() + at, gates.floats() + 4 * at);
  });
}

[[maybe_unused]] const bool lstm_ops[] = {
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
};

}  // namespace
