// The library. Each op checks its shapes and calls a kernel. ../native_ops has the gradients.
#include "adam_ops.h"
#include "additive_energies_ops.h"
#include "attention_ops.h"
#include "contraction_ops.h"
#include "convolution_ops.h"
#include "cross_entropy_ops.h"
#include "elementwise_ops.h"
#include "layer_norm_ops.h"
#include "lstm_ops.h"
#include "masked_softmax_ops.h"
#include "matmul_ops.h"
#include "normalization_ops.h"
#include "search_ops.h"

extern "C" __attribute__((visibility("default"))) void tfengine_use_threads(int count) {
  Threads::shared().resize(count);
}

extern "C" __attribute__((visibility("default"))) int tfengine_has_bfloat16() { return HAS_BFLOAT16; }
