#include "xpu/runtime.h"

#include <algorithm>
#include <cstring>

#include "machine.h"

using namespace stand_in;

namespace {

Machine& machine = Machine::xpu();

// The runtime's codes are negative.
int code_of(Failure failure) {
  return -(failure == Failure::out_of_memory ? XPUERR_NOMEM : failure == Failure::kernel_failed ? XPUERR_KEXCEPTION : XPUERR_INVALID_PARAM);
}

int device_count() {
  const char* visible = getenv("XPU_VISIBLE_DEVICES");
  return std::min<int>(value_of("devices"), visible ? 1 + std::count(visible, visible + strlen(visible), ',') : INT32_MAX);
}

int checked(int device) {
  require(device >= 0 && device < device_count(), Failure::invalid_value, "a device must exist");
  return device;
}

void check_copy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind) {
  auto check = [&](bool is_on_device, const void* start) {
    if (is_on_device) return machine.require_on(machine.current(), start, bytes);
    require(!machine.device_of(start, 1), Failure::invalid_value, "a copy's kind must say where its ends are");
  };
  check(kind != XPU_DEVICE_TO_HOST, to), check(kind != XPU_HOST_TO_DEVICE, from);
  add_to("copies");
}

Point recorded(XPUEvent event) {
  auto point = machine.point_of(event);
  require(point.has_value(), Failure::invalid_value, "an event is recorded before it is waited for");
  return *point;
}

}  // namespace

#define CALL(...) { return guarded<int>(XPU_SUCCESS, code_of, [&] { __VA_ARGS__; }); }

int xpu_get_runtime_version(uint32_t* major, uint32_t* minor) CALL(*major = 5, *minor = 0)
int xpu_device_count(int* count) { return (*count = device_count()) ? XPU_SUCCESS : -XPUERR_NODEV; }
int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr, int device) CALL(checked(device), *value = 300)
int xpu_set_device(int device) CALL(machine.current() = checked(device))
int xpu_current_device(int* device) CALL(*device = machine.current())

int xpu_malloc(void** block, uint64_t bytes, XPUMemoryKind) CALL(*block = machine.allocate(machine.current(), bytes))
int xpu_free(void* block) CALL(machine.require_on(machine.current(), block, 1), machine.release(machine.current(), block))

// It waits for no stream.
int xpu_memcpy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind) CALL(check_copy(to, from, bytes, kind), memcpy(to, from, bytes))

// The header does not declare it, as the public ones do not.
extern "C" int xpu_memcpy_async(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind, XPUStream stream)
    CALL(check_copy(to, from, bytes, kind), machine.own_stream(stream)->push([=] { memcpy(to, from, bytes); }))

int xpu_memcpy_peer(int to_device, void* to, int from_device, const void* from, uint64_t bytes)
    CALL(machine.require_on(to_device, to, bytes), machine.require_on(from_device, from, bytes), add_to("copies"), memcpy(to, from, bytes))

int xpu_stream_create(XPUStream* stream) CALL(*stream = machine.create_stream())
int xpu_stream_destroy(XPUStream stream) CALL(machine.destroy_stream(stream))
int xpu_wait(XPUStream stream) CALL(machine.own_stream(stream)->now().wait())

int xpu_event_create(XPUEvent* event) CALL(*event = machine.create_event())
int xpu_event_destroy(XPUEvent event) CALL(machine.destroy_event(event))
int xpu_event_record(XPUEvent event, XPUStream stream) CALL(machine.record(event, stream))
int xpu_event_wait(XPUEvent event) CALL(recorded(event).wait())
int xpu_stream_wait_event(XPUStream stream, XPUEvent event) CALL(machine.own_stream(stream)->push([point = recorded(event)] { point.wait(); }))
