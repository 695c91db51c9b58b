// Matrix products and convolutions.

constexpr int TILE = 64;
constexpr int SLAB = 16;
// A thread has this many rows and columns of its block's tile.
constexpr int PATCH = 4;
constexpr int SIDE = TILE / PATCH;

struct Sizes {
  int rows, depth, columns;

  DEVICE int across() const { return (columns - 1) / TILE + 1; }
  DEVICE int tiles() const { return ((rows - 1) / TILE + 1) * across(); }
  // Which of a batch of products this block has a tile of.
  DEVICE int product() const { return blockIdx.x / tiles(); }
};

// Stages a slab of an operand. Neighbouring threads read along whichever axis is contiguous in memory.
template <class Read>
DEVICE void stage(float (&slab)[SLAB][TILE + 1], bool along_depth, int free_left, int depth_left, Read read) {
  for (int element = threadIdx.x; element < SLAB * TILE; element += THREADS) {
    int k = along_depth ? element % SLAB : element / TILE;
    int free = along_depth ? element / SLAB : element % TILE;
    slab[k][free] = free < free_left && k < depth_left ? read(free, k) : 0.0f;
  }
}

// One block's tile of the product of `left(row, k)` and `right(k, column)`.
template <class Left, class Right, class Store>
DEVICE void multiply(Sizes sizes, bool left_along_depth, bool right_along_depth, Left left, Right right, Store store) {
  __shared__ float lefts[SLAB][TILE + 1], rights[SLAB][TILE + 1];
  int tile = blockIdx.x % sizes.tiles();
  int top = tile / sizes.across() * TILE, start = tile % sizes.across() * TILE;
  int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
  float sums[PATCH][PATCH] = {};
  for (int done = 0; done < sizes.depth; done += SLAB) {
    stage(lefts, left_along_depth, sizes.rows - top, sizes.depth - done,
          [&](int row, int k) { return left(top + row, done + k); });
    stage(rights, right_along_depth, sizes.columns - start, sizes.depth - done,
          [&](int column, int k) { return right(done + k, start + column); });
    __syncthreads();
#pragma unroll
    for (int k = 0; k < SLAB; k++) {
#pragma unroll
      for (int i = 0; i < PATCH; i++) {
#pragma unroll
        for (int j = 0; j < PATCH; j++) sums[i][j] += lefts[k][y + i * SIDE] * rights[k][x + j * SIDE];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < PATCH; i++) {
#pragma unroll
    for (int j = 0; j < PATCH; j++) {
      int row = y + i * SIDE, column = x + j * SIDE;
      if (row < sizes.rows - top && column < sizes.columns - start) store(top + row, start + column, sums[i][j]);
    }
  }
}

struct Strides {
  int row, left_depth, right_depth, column;
};

// The walk gives the index of each operand's matrix. If the right operand is a vector, channels are rows.
KERNEL gemm(const float* a, const float* b, float* out, Sizes sizes, Strides strides, Walk<2> batch, int channels,
            Tail tail) {
  int matrices[2];
  batch.at(sizes.product(), matrices);
  a += matrices[0] * sizes.rows * sizes.depth;
  b += matrices[1] * sizes.depth * sizes.columns;
  multiply(
      sizes, strides.left_depth == 1, strides.right_depth == 1,
      [&](int row, int k) { return a[row * strides.row + k * strides.left_depth]; },
      [&](int k, int column) { return b[k * strides.right_depth + column * strides.column]; },
      [&](int row, int column, float sum) {
        int offset = (sizes.product() * sizes.rows + row) * sizes.columns + column;
        out[offset] = tail(sum, offset % channels, offset);
      });
}

// A window along one axis.
struct WindowAxis {
  int taps, stride, dilation, before;

  DEVICE i64 pixel(int position, int tap) const { return i64(position) * stride + i64(tap) * dilation - before; }
};

struct Geometry {
  Image image, result;
  WindowAxis down, across;
  // The channels of one group.
  int inputs, outputs;

  DEVICE float read(const float* x, int n, int channel, int y, int i, int column, int j) const {
    u64 row = down.pixel(y, i), at = across.pixel(column, j);
    return row < image.extents[2] && at < image.extents[3] ? x[image.at(n, channel, row, at)] : 0.0f;
  }
};

// For each group, the filter times a matrix of patches that is never stored.
KERNEL convolve(const float* x, const float* filter, float* out, Geometry g, Sizes sizes, Tail tail) {
  int group = sizes.product(), width = g.result.extents[3], area = g.result.extents[2] * width;
  int taps = g.down.taps * g.across.taps;
  multiply(
      sizes, true, false, [&](int row, int k) { return filter[(group * g.outputs + row) * sizes.depth + k]; },
      [&](int k, int pixel) {
        return g.read(x, pixel / area, group * g.inputs + k / taps, pixel % area / width, k % taps / g.across.taps,
                      pixel % width, k % g.across.taps);
      },
      [&](int row, int pixel, float sum) {
        int channel = group * g.outputs + row;
        int offset = g.result.at(pixel / area, channel, pixel % area / width, pixel % width);
        out[offset] = tail(sum, channel, offset);
      });
}

// A thread for each result. With one input channel to a group, tiles would be almost empty.
KERNEL convolve_depthwise(const float* x, const float* filter, float* out, Geometry g, int count, Tail tail) {
  unsigned offset = thread_index();
  if (offset >= count) return;
  int n = g.result.along(0, offset), channel = g.result.along(1, offset);
  int y = g.result.along(2, offset), column = g.result.along(3, offset);
  filter += channel * g.down.taps * g.across.taps;
  float sum = 0;
  for (int i = 0; i < g.down.taps; i++) {
    for (int j = 0; j < g.across.taps; j++) sum += *filter++ * g.read(x, n, channel / g.outputs, y, i, column, j);
  }
  out[offset] = tail(sum, channel, offset);
}

// The position whose window has this tap on this pixel, or a negative number.
DEVICE int position_of(WindowAxis sweep, int pixel, int tap, int positions) {
  i64 distance = pixel - sweep.pixel(0, tap);
  bool is_hit = distance >= 0 && distance % sweep.stride == 0 && distance / sweep.stride < positions;
  return is_hit ? distance / sweep.stride : -1;
}

// Each result gathers what a transposed convolution would scatter to it, so no sum needs atomics.
KERNEL convolve_transposed(const float* x, const float* filter, float* out, Geometry g, int count, Tail tail) {
  unsigned offset = thread_index();
  if (offset >= count) return;
  int n = g.result.along(0, offset), channel = g.result.along(1, offset);
  int first = channel / g.outputs * g.inputs, taps = g.down.taps * g.across.taps;
  float sum = 0;
  for (int i = 0; i < g.down.taps; i++) {
    int row = position_of(g.down, g.result.along(2, offset), i, g.image.extents[2]);
    for (int j = 0; row >= 0 && j < g.across.taps; j++) {
      int column = position_of(g.across, g.result.along(3, offset), j, g.image.extents[3]);
      for (int c = first; column >= 0 && c < first + g.inputs; c++) {
        float weight = filter[(c * g.outputs + channel % g.outputs) * taps + i * g.across.taps + j];
        sum += weight * x[g.image.at(n, c, row, column)];
      }
    }
  }
  out[offset] = tail(sum, channel, offset);
}
