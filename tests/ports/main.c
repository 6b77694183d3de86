/* Runs the headers that reel-save-headers has written, and compares them with reel's results. */
#include <stdio.h>

#include "expected.h"
#include "infer.h"
#include "learn.h"

#ifdef __arm__
/* A Cortex-M starts from this table, with its floating-point unit off. */
void _start(void);
static void start_with_floats(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xFU << 20;
  _start();
}
__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack;
  void (*reset)(void);
} vectors = {0x20010000, start_with_floats};
#endif

static infer_state eye;
static learn_state learner;

int main(void) {
  const int steps = (int)(sizeof losses / sizeof losses[0]);
  float got[infer_output0_size] = {0}, loss = 0;
  int wrong = 0;
  infer_reset(&eye);
  wrong += infer_run(&eye, image, got);
  for (int k = 0; k < infer_output0_size; ++k) wrong += !(fabsf(got[k] - chances[k]) < 1e-5f);
  learn_reset(&learner);
  for (int k = 0; k < steps; ++k) {
    wrong += learn_run(&learner, batches + k * learn_input0_size, &loss);
    wrong += !(fabsf(loss - losses[k]) < 1e-3f * losses[k]);
  }
  printf("%d wrong; the loss went from %.3f to %.3f\n", wrong, losses[0], loss);
  return wrong != 0;
}
