// What the SDK has only in its headers. Nothing here links to its libraries, which are loaded at run time.

#include <xpu/runtime.h>

extern "C" const char* oarlock_xpu_strerror(int status) { return xpu_strerror(status); }
