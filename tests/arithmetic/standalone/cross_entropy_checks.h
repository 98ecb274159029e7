#pragma once
#include "checks.h"
#include "cross_entropy.h"

CHECK_RESULT(cross_entropy_of_a_row) {
  for (Index classes : {2, 3, 16, 203})
    for (float amount : {0.f, 0.1f}) {
      Floats logits = random_floats(classes, 9);
      const Index label = random_bits() % classes;
      const Doubles probabilities = softmax_of(doubles(logits));
      Doubles gradient;
      double loss = 0;
      for (Index at = 0; at < classes; at++) {
        const double target = at == label ? 1. - amount : amount / (classes - 1.);
        loss -= target * std::log(probabilities[at]);
        gradient.push_back(3 * (probabilities[at] - target));
      }
      const Smoothing smoothing(amount, classes);
      const RowLoss found = cross_entropy_forward(classes, logits.data(), label, smoothing);
      expect_close("the loss", {found.loss}, {loss});
      expect(found.best == std::max_element(logits.begin(), logits.end()) - logits.begin(), "the best class is wrong");
      cross_entropy_backward(classes, logits.data(), label, smoothing, found.maximum, found.sum, 3);
      expect_close("the gradient", logits, gradient);
    }
}
