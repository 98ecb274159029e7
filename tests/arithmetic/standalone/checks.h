// What the checks of all kernels share: seeded inputs, comparisons, and the lists that main.cc runs.
#pragma once
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "threads.h"

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

struct Check {
  const char* name;
  void (*run)();
};

// Each of these runs with several numbers of threads, and all that it passes to `expect_close` must keep its bits.
inline std::vector<Check> result_checks;
// Each of these runs once, with `MANY_THREADS`.
inline std::vector<Check> work_checks;
constexpr int MANY_THREADS = 32;

#define ADD_CHECK(list, name)                                          \
  inline void name();                                                  \
  inline const bool name##_added = (list.push_back({#name, name}), 1); \
  inline void name()
#define CHECK_RESULT(name) ADD_CHECK(result_checks, name)
#define CHECK_WORK(name) ADD_CHECK(work_checks, name)

// main.cc resets both before each run of a check.
inline std::uint32_t random_state;
inline std::vector<std::uint32_t> result_bits;

inline std::uint32_t random_bits() { return (random_state = random_state * 1664525u + 1013904223u) >> 8; }

// Returns floats that are uniform in [-limit, limit].
inline Floats random_floats(Index size, float limit = 1) {
  Floats values(size);
  for (float& value : values) value = (std::int32_t(random_bits()) - (1 << 23)) * (limit / (1 << 23));
  return values;
}

// Returns memory for a result. An element that the kernel leaves out, or reads before writing, fails the comparison.
inline Floats unwritten(Index size) { return Floats(size, NAN); }

inline void expect(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

// The tolerance is absolute for expected values below 1, and relative above.
inline void expect_close(const std::string& what, const Floats& found, const Doubles& expected,
                         double tolerance = 1e-5) {
  expect(found.size() == expected.size(), what + " has the wrong size");
  for (size_t at = 0; at < found.size(); at++) {
    if (!(std::abs(found[at] - expected[at]) <= tolerance * std::max(1., std::abs(expected[at])))) {
      char text[100];
      std::snprintf(text, sizeof text, "[%zu] is %.9g, not %.9g", at, found[at], expected[at]);
      throw std::runtime_error(what + text);
    }
    std::memcpy(&result_bits.emplace_back(), &found[at], sizeof(float));
  }
}

// Runs `kernel`, which has to split its work into a task for each of the threads.
template <typename Kernel>
void expect_work_for_all(const std::string& what, const Kernel& kernel) {
  Threads::shared().take_most_tasks();
  kernel();
  const Index tasks = Threads::shared().take_most_tasks();
  expect(tasks >= MANY_THREADS, what + " has only " + std::to_string(tasks) + " work items");
}

// Returns a shape as text, for messages.
inline std::string shape_text(std::initializer_list<Index> sizes) {
  std::string text;
  for (Index size : sizes) text += (text.empty() ? "" : " x ") + std::to_string(size);
  return text;
}

inline double sigmoid_of(double x) { return 1 / (1 + std::exp(-x)); }

inline Doubles softmax_of(Doubles x) {
  double most = *std::max_element(x.begin(), x.end()), total = 0;
  for (double& value : x) total += value = std::exp(value - most);
  for (double& value : x) value /= total;
  return x;
}

// Compares `gradient` with a central difference of `loss`, along one random direction from `x`.
// The reference thus needs only a forward pass.
template <typename Loss>
void expect_gradient(const std::string& what, const Floats& gradient, const Floats& x, const Loss& loss,
                     double tolerance = 1e-5) {
  constexpr double STEP = 1e-6;
  const Floats direction = random_floats(x.size());
  Doubles ahead(x.begin(), x.end()), behind = ahead;
  double slope = 0, squares = 0;
  for (size_t at = 0; at < x.size(); at++) {
    ahead[at] += STEP * direction[at];
    behind[at] -= STEP * direction[at];
    slope += double(gradient[at]) * direction[at];
    squares += double(gradient[at]) * gradient[at];
    std::memcpy(&result_bits.emplace_back(), &gradient[at], sizeof(float));
  }
  const double expected = (loss(ahead) - loss(behind)) / (2 * STEP);
  expect(std::abs(slope - expected) <= tolerance * std::max(1., std::sqrt(squares)),
         what + " gives the slope " + std::to_string(slope) + ", not " + std::to_string(expected));
}

inline Doubles doubles(const Floats& x) { return {x.begin(), x.end()}; }

inline double dot(const Doubles& a, const Floats& b) {
  double sum = 0;
  for (size_t at = 0; at < a.size(); at++) sum += a[at] * b[at];
  return sum;
}
