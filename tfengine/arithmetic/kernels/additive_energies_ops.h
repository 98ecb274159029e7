// The ops of additive attention's energies.
#pragma once
#include "additive_energies.h"
#include "binding.h"
#include "row_mask.h"

namespace {
namespace additive_energies {

// Returns the shape of an array with `width` floats for each pair of a query and a key.
Shape shape_of_pairs(const Array& queries, Index num_keys, Index width) {
  Shape shape = queries.with_width(num_keys);
  shape.push_back(width);
  return shape;
}

// Checks the seven inputs that both ops share.
AdditiveEnergies read_inputs(Call& call) {
  const Array queries = call.input(0), keys = call.input(1), projection = call.input(2), feedback = call.input(3);
  const Array weights = call.input(4), key_lengths = call.input(5);
  const size_t row_axes = key_lengths.shape.size();
  require(keys.shape.size() == row_axes + 2 && queries.shape.size() > row_axes && queries.width() == keys.width() &&
              std::equal(key_lengths.shape.begin(), key_lengths.shape.end(), keys.shape.begin()) &&
              std::equal(key_lengths.shape.rbegin(), key_lengths.shape.rend(), queries.shape.rbegin() + 1),
          "the queries do not fit the keys");
  const Index rows = key_lengths.size, num_queries = queries.rows() / std::max<Index>(rows, 1);
  const Index num_keys = keys.shape[row_axes], width = keys.width(), heads = projection.rows();
  const Index channels = weights.rows();
  require(projection.width() == width && weights.width() == width, "the weights do not fit the keys");
  require(!channels || feedback.shape == shape_of_pairs(queries, num_keys, channels),
          "the feedback does not fit the keys");
  const RowMask needed(call.input(6), num_queries * rows);
  std::vector<Index> lengths(num_queries * rows);
  for (Index query = 0; query < num_queries * rows; query++)
    if (needed.has(query))
      lengths[query] = std::min<Index>(static_cast<const std::int32_t*>(key_lengths.data)[query % rows], num_keys);
  return {num_queries,
          rows,
          num_keys,
          width,
          heads,
          channels,
          queries.floats(),
          keys.floats(),
          projection.floats(),
          feedback.floats(),
          weights.floats(),
          std::move(lengths)};
}

void forward(Call& call) {
  const AdditiveEnergies kernel = read_inputs(call);
  kernel.forward(call.output(0, shape_of_pairs(call.input(0), kernel.num_keys, kernel.heads)).floats());
}

void backward(Call& call) {
  const AdditiveEnergies kernel = read_inputs(call);
  const Array d_energies = call.input(7);
  require(d_energies.shape == shape_of_pairs(call.input(0), kernel.num_keys, kernel.heads),
          "the gradient does not fit the energies");
  auto like_input = [&](int index) { return call.output(index, call.input(index).shape).floats(); };
  kernel.backward(d_energies.floats(), {like_input(0), like_input(1), like_input(2), like_input(3), like_input(4)});
}

[[maybe_unused]] const bool ops[] = {
    define_op<forward>("TfengineAdditiveEnergies",
                       {"queries: float", "keys: float", "projection: float", "feedback: float",
                        "feedback_weights: float", "key_lengths: int32", "mask: bool"},
                       {"energies: float"}),
    define_op<backward>(
        "TfengineAdditiveEnergiesGradient",
        {"queries: float", "keys: float", "projection: float", "feedback: float", "feedback_weights: float",
         "key_lengths: int32", "mask: bool", "d_energies: float"},
        {"d_queries: float", "d_keys: float", "d_projection: float", "d_feedback: float", "d_feedback_weights: float"}),
};

}  // namespace additive_energies
}  // namespace
