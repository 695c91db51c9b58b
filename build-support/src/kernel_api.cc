// What a plugin finds in place of Paddle's libpaddle.so. The host embeds it and loads it first.

#include <cstdint>
#include <cstdio>
#include <exception>

// Set by the host before any plugin loads. It gives the host's function for a name.
extern "C" {
void* (*oarlock_lookup)(const char* name);
}

// As an indirect function, a name resolves straight to the host's code, and needs no signature here.
#define FORWARD(name)                                                                         \
  extern "C" {                                                                                \
  static void (*find_##name())() { return reinterpret_cast<void (*)()>(oarlock_lookup(#name)); } \
  void name() __attribute__((ifunc("find_" #name)));                                          \
  }
#include "kernel_api_names.h"

// Calls into a plugin, and stops an exception before it can unwind into Rust. Every entry point takes at
// most eight integers or pointers, and the supported calling conventions let it ignore the others.
extern "C" bool oarlock_guard(void* entry, const uintptr_t* args, uint32_t* status, char* message, size_t size) {
  using Entry = uint32_t (*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
  try {
    *status = reinterpret_cast<Entry>(entry)(args[0], args[1], args[2], args[3], args[4], args[5], args[6], args[7]);
    return true;
  } catch (const std::exception& exception) {
    std::snprintf(message, size, "%s", exception.what());
  } catch (...) {
    std::snprintf(message, size, "an exception of an unknown type");
  }
  return false;
}
