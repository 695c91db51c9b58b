// A stand-in for the header of Kunlun's collectives. The real values, id and linkage are not public, so these
// are made up.
#pragma once

#include <stddef.h>

#include "xpu/runtime.h"

enum BKCLResult_t { BKCL_INVALID_ARGUMENT, BKCL_RUNTIME_ERROR, BKCL_SYSTEM_ERROR, BKCL_INTERNAL_ERROR, BKCL_SUCCESS };
enum BKCLDataType { BKCL_UINT8 = 21, BKCL_INT32, BKCL_INT64, BKCL_FLOAT16, BKCL_BFLOAT16, BKCL_FLOAT, BKCL_FLOAT64 };
enum BKCLOp { BKCL_ADD = 40, BKCL_PRODUCT, BKCL_MAX, BKCL_MIN };

struct BKCLUniqueId {
  char internal[200];
};
typedef struct BKCLContext* BKCLContext_t;

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id);
BKCLResult_t bkcl_init_rank(BKCLContext_t* context, int rank, int size, const BKCLUniqueId* id);
BKCLResult_t bkcl_destroy_context(BKCLContext_t context);
BKCLResult_t bkcl_group_start();
BKCLResult_t bkcl_group_end();
BKCLResult_t bkcl_all_reduce(BKCLContext_t, const void* from, void* to, size_t count, BKCLDataType, BKCLOp, XPUStream);
BKCLResult_t bkcl_reduce(BKCLContext_t, const void* from, void* to, size_t count, BKCLDataType, BKCLOp, int root, XPUStream);
BKCLResult_t bkcl_reduce_scatter(BKCLContext_t, const void* from, void* to, size_t count, BKCLDataType, BKCLOp, XPUStream);
BKCLResult_t bkcl_all_gather(BKCLContext_t, const void* from, size_t count, void* to, BKCLDataType, XPUStream);
BKCLResult_t bkcl_broadcast(BKCLContext_t, const void* from, void* to, size_t count, BKCLDataType, int root, XPUStream);
BKCLResult_t bkcl_send(BKCLContext_t, const void* from, size_t count, int peer, BKCLDataType, XPUStream);
BKCLResult_t bkcl_recv(BKCLContext_t, void* to, size_t count, int peer, BKCLDataType, XPUStream);
