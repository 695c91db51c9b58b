#include <cstring>

#include "cuda_runtime_api.h"
#include "machine.h"

using namespace stand_in;

#define CALL(...) { return guarded<cudaError_t>(cudaSuccess, [](Failure) { return cudaErrorInvalidValue; }, [&] { __VA_ARGS__; }); }

// At the end, so that a handle cut to CUDA's size is refused.
constexpr size_t START = sizeof(cudaIpcMemHandle_t) - sizeof(IpcHandle);

const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* block) CALL(
    IpcHandle inner = Machine::xpu().export_block(block);
    memset(handle->reserved, 'x', START);
    memcpy(handle->reserved + START, &inner, sizeof inner))

cudaError_t cudaIpcOpenMemHandle(void** block, cudaIpcMemHandle_t handle, unsigned flags) CALL(
    require(flags == cudaIpcMemLazyEnablePeerAccess, Failure::invalid_value, "the flag must be cudaIpcMemLazyEnablePeerAccess");
    IpcHandle inner;
    memcpy(&inner, handle.reserved + START, sizeof inner);
    *block = Machine::xpu().open(inner))

cudaError_t cudaIpcCloseMemHandle(void* block) CALL(Machine::xpu().close(block))
