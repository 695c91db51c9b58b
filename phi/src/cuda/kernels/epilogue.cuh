// What follows a product. ACTIVATE is the activation.

struct Tail {
  // Either may be null.
  const float* bias;
  const float* residual;
  float scale, shift;
  // If not, the sums are stored as they are, and `finish` does the rest.
  int is_applied;

  DEVICE float operator()(float sum, int channel, int offset) const {
    if (!is_applied) return sum;
    if (bias) sum += bias[channel];
    if (residual) sum += residual[offset];
    return ACTIVATE(sum) * scale + shift;
  }
};

// The walk follows the sums, which may be `out` itself, the bias and the residual.
KERNEL finish(const float* sums, float* out, int count, Walk<3> walk, Tail tail) {
  unsigned i = thread_index();
  if (i >= count) return;
  int offsets[3];
  walk.at(i, offsets);
  out[i] = tail(sums[offsets[0]], offsets[1], offsets[2]);
}
