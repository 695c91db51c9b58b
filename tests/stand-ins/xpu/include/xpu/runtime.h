// A stand-in for the header of Kunlun's runtime. The names and values here are public.
#pragma once

#include <stdint.h>

typedef enum {
  XPU_SUCCESS = 0,
  XPUERR_INVALID_DEVICE = 701,
  XPUERR_NODEV = 703,
  XPUERR_NOMEM = 705,
  XPUERR_INVALID_PARAM = 707,
  XPUERR_NOSUPPORT = 712,
  XPUERR_KEXCEPTION = 714,
} XPUError_t;

typedef enum { XPU_DEVICE_TO_HOST = 0, XPU_HOST_TO_DEVICE = 1, XPU_DEVICE_TO_DEVICE = 2 } XPUMemcpyKind;
typedef enum { XPU_MEM_MAIN = 0, XPU_MEM_L3 = 1 } XPUMemoryKind;
typedef enum { XPUATTR_MODEL = 4 } XPUDeviceAttr;
typedef void* XPUStream;
typedef void* XPUEvent;

static inline const char* xpu_strerror(int status) {
  switch (status < 0 ? -status : status) {
    case XPUERR_INVALID_DEVICE: return "there is no such device";
    case XPUERR_NODEV: return "there is no device";
    case XPUERR_NOMEM: return "the device is out of memory";
    case XPUERR_INVALID_PARAM: return "an argument is wrong";
    case XPUERR_KEXCEPTION: return "queued work has failed";
    default: return "it is not supported";
  }
}

extern "C" {
int xpu_get_runtime_version(uint32_t* major, uint32_t* minor);
int xpu_device_count(int* count);
int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr attribute, int device);
int xpu_set_device(int device);
int xpu_current_device(int* device);
int xpu_malloc(void** block, uint64_t bytes, XPUMemoryKind kind = XPU_MEM_MAIN);
int xpu_free(void* block);
int xpu_memcpy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind);
int xpu_memcpy_peer(int to_device, void* to, int from_device, const void* from, uint64_t bytes);
int xpu_stream_create(XPUStream* stream);
int xpu_stream_destroy(XPUStream stream);
int xpu_wait(XPUStream stream = nullptr);
int xpu_event_create(XPUEvent* event);
int xpu_event_destroy(XPUEvent event);
int xpu_event_record(XPUEvent event, XPUStream stream = nullptr);
int xpu_event_wait(XPUEvent event);
int xpu_stream_wait_event(XPUStream stream, XPUEvent event);
}
