// The kernels of one instruction set. They are one unit with one visible name, so that the linker cannot mix two sets.
#include "attention.h"
#include "convolution.h"
#include "delta-rule.h"
#include "multiply.h"
#include "pointwise.h"

namespace kernels::INSTRUCTION_SET {
const Kernels all{multiply,
                  attend,
                  attendBackward,
                  rmsNorm,
                  rmsNormBackward,
                  {gated<Silu>, gatedBackward<Silu>},
                  {gated<Gelu>, gatedBackward<Gelu>},
                  rotate,
                  chosenLogProbs,
                  convolve,
                  convolveBackward,
                  deltaRule,
                  deltaRuleBackward,
                  deltaRuleInPlace};
}
