// Paddle's own test runtime, which lacks only an entry point. The macros break it in one way each.

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "paddle/phi/backends/custom/fake_cpu_device.h"

#ifdef CPP_KERNEL
namespace phi {
int RegisterKernel();
}
static int registered = phi::RegisterKernel();
#endif

void InitPlugin(CustomRuntimeParams* params) {
#ifdef OTHER_RELEASE
  if (params->interface->size != sizeof(C_DeviceInterface) + 8) return;
#endif
#ifdef CHECKED
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
#endif
#ifdef THROWS
  throw std::runtime_error("no driver is installed");
#endif
  InitFakeCPUDevice(params);
#ifdef NO_COPY
  params->interface->memory_copy_d2h = nullptr;
#endif
#ifdef MISSING_SYMBOL
  extern void vendor_setup();
  vendor_setup();
#endif
}
