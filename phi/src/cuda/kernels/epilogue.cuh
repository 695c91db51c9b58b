// The epilogue of a product or a convolution. The macro ACTIVATE is its activation.

struct EpilogueArgs {
  // The bias and the residual are null if they are absent.
  const float* bias;
  const float* residual;
  float scale, shift;
  // If this is zero, the sums are stored as they are, and `finish` applies the epilogue later.
  int is_applied;

  DEVICE float operator()(float sum, int channel, int offset) const {
    if (!is_applied) return sum;
    if (bias) sum += bias[channel];
    if (residual) sum += residual[offset];
    return ACTIVATE(sum) * scale + shift;
  }
};

// Applies the epilogue in a pass of its own. The walk follows the sums, the bias and the residual.
// `sums` may be `out` itself.
KERNEL finish(const float* sums, float* out, int count, Walk<3> walk, EpilogueArgs epilogue) {
  unsigned i = thread_index();
  if (i >= count) return;
  int offsets[3];
  walk.at(i, offsets);
  out[i] = epilogue(sums[offsets[0]], offsets[1], offsets[2]);
}
