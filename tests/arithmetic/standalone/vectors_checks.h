#pragma once
#include "checks.h"
#include "vectors.h"

// Compares a function of vectors with one of doubles, from tiny arguments to those that saturate it.
template <typename Kernel, typename Reference>
void expect_function(const std::string& what, const Kernel& kernel, const Reference& reference) {
  for (float limit : {1e-3f, 3.f, 70.f}) {
    Floats x = random_floats(201, limit), found = unwritten(x.size());
    for (Index at = 0, count; (count = x.size() - at) > 0; at += LANES)
      store(&found[at], kernel(load(&x[at], count)), count);
    Doubles expected;
    for (float value : x) expected.push_back(reference(value));
    expect_close(what, found, expected, 2e-6);
  }
  expect(std::isnan(kernel(broadcast(NAN))[0]), what + " loses a NaN");
}

CHECK_RESULT(functions_of_vectors) {
  expect_function("exp", [](Vector x) { return exp(x); }, [](double x) { return std::exp(x); });
  expect_function("tanh", [](Vector x) { return tanh(x); }, [](double x) { return std::tanh(x); });
  expect_function("sigmoid", [](Vector x) { return sigmoid(x); }, sigmoid_of);
  expect_function("relu", [](Vector x) { return relu(x); }, [](double x) { return std::max(x, 0.); });
  expect(exp(broadcast(-INFINITY))[0] == 0, "exp of minus infinity is not 0");
}

CHECK_RESULT(partial_loads_and_stores) {
  const Floats x = random_floats(LANES);
  for (int count = 1; count <= LANES; count++) {
    Floats loaded = unwritten(LANES), stored(LANES);
    store(loaded.data(), load(x.data(), count));
    store(stored.data(), load(x.data()), count);
    Doubles expected(x.begin(), x.begin() + count);
    expected.resize(LANES);
    expect_close("a load", loaded, expected, 0);
    expect_close("a store", stored, expected, 0);
    expect_close("the sum of lanes", {sum_of_lanes(load(x.data(), count))}, {dot(expected, Floats(LANES, 1))});
  }
}
