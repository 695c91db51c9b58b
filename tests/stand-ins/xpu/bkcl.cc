#include "bkcl.h"

#include "collectives.h"

using namespace stand_in;

struct BKCLContext : Communicator {
  using Communicator::Communicator;
};

namespace {

BKCLResult_t code_of(Failure failure) { return failure == Failure::invalid_value ? BKCL_INVALID_ARGUMENT : BKCL_RUNTIME_ERROR; }

Operands operands(const void* from, void* to, size_t count, BKCLDataType type, XPUStream stream) {
  require(type >= BKCL_UINT8 && type <= BKCL_FLOAT64, Failure::invalid_value, "a type must be known");
  return {from, to, count, Type(int(Type::u8) + type - BKCL_UINT8), stream};
}

Reduction reduction(BKCLOp op) {
  require(op >= BKCL_ADD && op <= BKCL_MIN, Failure::invalid_value, "a reduction must be known");
  return Reduction(op - BKCL_ADD);
}

}  // namespace

#define CALL(...) { return guarded(BKCL_SUCCESS, code_of, [&] { __VA_ARGS__; }); }

BKCLResult_t bkcl_get_unique_id(BKCLUniqueId* id) CALL(Communicator::make_id(id->internal, sizeof *id))
BKCLResult_t bkcl_init_rank(BKCLContext_t* context, int rank, int size, const BKCLUniqueId* id)
    CALL(*context = new BKCLContext(Machine::xpu(), id->internal, sizeof *id, rank, size))
BKCLResult_t bkcl_destroy_context(BKCLContext_t context) CALL(delete context)
BKCLResult_t bkcl_group_start() CALL(Communicator::start_group())
BKCLResult_t bkcl_group_end() CALL(Communicator::end_group())

BKCLResult_t bkcl_all_reduce(BKCLContext_t context, const void* from, void* to, size_t count, BKCLDataType type, BKCLOp op, XPUStream stream)
    CALL(context->all_reduce(operands(from, to, count, type, stream), reduction(op)))
BKCLResult_t bkcl_reduce(BKCLContext_t context, const void* from, void* to, size_t count, BKCLDataType type, BKCLOp op, int root, XPUStream stream)
    CALL(context->reduce(operands(from, to, count, type, stream), reduction(op), root))
BKCLResult_t bkcl_reduce_scatter(BKCLContext_t context, const void* from, void* to, size_t count, BKCLDataType type, BKCLOp op, XPUStream stream)
    CALL(context->reduce_scatter(operands(from, to, count, type, stream), reduction(op)))
BKCLResult_t bkcl_all_gather(BKCLContext_t context, const void* from, size_t count, void* to, BKCLDataType type, XPUStream stream)
    CALL(context->all_gather(operands(from, to, count, type, stream)))
BKCLResult_t bkcl_broadcast(BKCLContext_t context, const void* from, void* to, size_t count, BKCLDataType type, int root, XPUStream stream)
    CALL(context->broadcast(operands(from, to, count, type, stream), root))
BKCLResult_t bkcl_send(BKCLContext_t context, const void* from, size_t count, int peer, BKCLDataType type, XPUStream stream)
    CALL(context->send(operands(from, nullptr, count, type, stream), peer))
BKCLResult_t bkcl_recv(BKCLContext_t context, void* to, size_t count, int peer, BKCLDataType type, XPUStream stream)
    CALL(context->receive(operands(nullptr, to, count, type, stream), peer))
