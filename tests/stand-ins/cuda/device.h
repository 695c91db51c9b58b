// CUDA's language, as far as the host's compiler needs it for oarlock's kernels. Like NVRTC, it has no headers.

#include "module.h"

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// A block's threads are fibers on one thread of the host.
#define __shared__ static thread_local

static thread_local const Position* stand_in_position;
#define threadIdx (stand_in_position->thread)
#define blockIdx (stand_in_position->block)
#define blockDim (stand_in_position->block_size)
#define gridDim (stand_in_position->grid_size)

inline void __syncthreads() { stand_in_position->meet(0, 0); }

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int bits) {
  unsigned long long word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  word = stand_in_position->meet(word, bits);
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __fmul_rn(float a, float b) { return a * b; }

#define STAND_IN_FUNCTION(name)                                   \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
namespace stand_in_maths {
STAND_IN_FUNCTION(exp)
STAND_IN_FUNCTION(log)
STAND_IN_FUNCTION(tanh)
STAND_IN_FUNCTION(erfc)
STAND_IN_FUNCTION(sqrt)
STAND_IN_FUNCTION(fabs)
STAND_IN_FUNCTION(floor)
STAND_IN_FUNCTION(round)
STAND_IN_FUNCTION(trunc)
STAND_IN_FUNCTION(ceil)
STAND_IN_FUNCTION(rint)
STAND_IN_FUNCTION(sin)
STAND_IN_FUNCTION(cos)
STAND_IN_FUNCTION(erf)
inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
inline float pow(float a, float b) { return __builtin_powf(a, b); }
inline double pow(double a, double b) { return __builtin_pow(a, b); }
}  // namespace stand_in_maths
using namespace stand_in_maths;

template <class T> constexpr bool stand_in_is_pointer = false;
template <class T> constexpr bool stand_in_is_pointer<T*> = true;

template <class... Parameters>
constexpr Entry stand_in_entry(void (*)(Parameters...), decltype(Entry::call) call) {
  return {sizeof...(Parameters), {sizeof(Parameters)...}, {stand_in_is_pointer<Parameters>...}, call};
}

template <class... Parameters>
inline void stand_in_call(void (*kernel)(Parameters...), void** arguments) {
  // A braced list is evaluated in order.
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), const Parameters&... values) { kernel(values...); }
  };
  InOrder{kernel, *static_cast<const Parameters*>(*arguments++)...};
}

#define STAND_IN_ENTRY(name)                                                                            \
  extern "C" const Entry name##_entry = stand_in_entry(name, [](void** arguments, const Position* at) { \
    stand_in_position = at;                                                                             \
    stand_in_call(name, arguments);                                                                     \
  });
