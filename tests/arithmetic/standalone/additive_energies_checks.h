#pragma once
#include "additive_energies.h"
#include "checks.h"

CHECK_RESULT(additive_energies_with_feedback) {
  constexpr Index Q = 3, R = 4, K = 9, D = 141, H = 2, F = 2;
  std::vector<Index> lengths(Q * R);
  for (Index& length : lengths) length = random_bits() % 1000 * (K + 1) / 1000;
  std::vector<Floats> x, d;
  std::vector<Doubles> exact;
  for (Index size : {Q * R * D, R * K * D, H * D, Q * R * K * F, F * D}) {
    exact.push_back(doubles(x.emplace_back(random_floats(size))));
    d.push_back(unwritten(size));
  }
  auto plain = [&](const std::vector<Doubles>& x) {
    Doubles energies(Q * R * K * H);
    for (Index query = 0; query < Q * R; query++)
      for (Index key = 0, pair = query * K; key < lengths[query]; key++, pair++)
        for (Index at = 0; at < D; at++) {
          double sum = x[0][query * D + at] + x[1][(query % R * K + key) * D + at];
          for (Index channel = 0; channel < F; channel++) sum += x[3][pair * F + channel] * x[4][channel * D + at];
          const double hidden = std::tanh(sum);
          for (Index head = 0; head < H; head++) energies[pair * H + head] += hidden * x[2][head * D + at];
        }
    return energies;
  };
  const AdditiveEnergies kernel{Q,           R,           K,           D,           H,           F,
                                x[0].data(), x[1].data(), x[2].data(), x[3].data(), x[4].data(), lengths};
  Floats energies = unwritten(Q * R * K * H), d_energies = random_floats(energies.size());
  kernel.forward(energies.data());
  kernel.backward(d_energies.data(), {d[0].data(), d[1].data(), d[2].data(), d[3].data(), d[4].data()});
  expect_close("the energies", energies, plain(exact));
  for (size_t input = 0; input < x.size(); input++)
    expect_gradient("the gradient of input " + std::to_string(input), d[input], x[input], [&](const Doubles& moved) {
      std::vector<Doubles> changed = exact;
      changed[input] = moved;
      return dot(plain(changed), d_energies);
    });
}
