// Kernels written as a vendor would, on Paddle's C++ wrapper around the C interface.

#include <algorithm>

#include "paddle/phi/capi/all.h"

namespace fake {

// It computes into a tensor of its own and shares that, as some real kernels do.
template <typename T>
void Relu(const phi::Context& context, const phi::DenseTensor& x, phi::DenseTensor* out) {
  phi::DenseTensor result;
  result.Resize(x.dims());
  T* values = context.template Alloc<T>(&result);
  std::transform(x.data<T>(), x.data<T>() + x.numel(), values, [](T value) { return std::max<T>(value, 0); });
  out->ShareDataWith(result);
  // The operand has no LoD, so this is allowed.
  out->share_lod(x);
#ifdef SETS_LOD
  out->ResetLoD({{0, size_t(x.dims()[0])}});
#endif
}

template <typename T>
void Matmul(const phi::Context& context, const phi::DenseTensor& x, const phi::DenseTensor& y, bool turn_x,
            bool turn_y, phi::DenseTensor* out) {
  const int64_t rows = x.dims()[0], depth = x.dims()[1], columns = y.dims()[1];
  PD_CHECK(!turn_x && !turn_y && rows < 11, "too many rows");
  T* sums = context.template Alloc<T>(out);
  for (int64_t at = 0; at < rows * columns; ++at) {
    sums[at] = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sums[at] += x.data<T>()[at / columns * depth + k] * y.data<T>()[k * columns + at % columns];
    }
  }
}

template <typename T>
void Cast(const phi::Context& context, const phi::DenseTensor& x, phi::DataType to, phi::DenseTensor* out) {
  PD_CHECK(to == phi::DataType::FLOAT32, "only to float32");
  std::copy(x.data<T>(), x.data<T>() + x.numel(), context.template Alloc<float>(out));
}

// Its arguments are not those of Paddle's kernel, so it must never be called.
template <typename T>
void Softmax(const phi::Context&, const phi::DenseTensor&, const std::string&, phi::DenseTensor*) {
  std::abort();
}

}  // namespace fake

PD_BUILD_PHI_KERNEL(relu, FakeCPU, ALL_LAYOUT, fake::Relu, float) {}
PD_BUILD_PHI_KERNEL(matmul, FakeCPU, ALL_LAYOUT, fake::Matmul, float) {}
PD_BUILD_PHI_KERNEL(cast, FakeCPU, ALL_LAYOUT, fake::Cast, int64_t) {}
PD_BUILD_PHI_KERNEL(softmax, FakeCPU, ALL_LAYOUT, fake::Softmax, float) {}
