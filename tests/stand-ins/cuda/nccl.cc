#include "collectives.h"

using namespace stand_in;

namespace {

enum { SUCCESS = 0, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };

struct UniqueId {
  char bytes[128];
};

int code_of(Failure failure) { return failure == Failure::invalid_value ? INVALID_ARGUMENT : INVALID_USAGE; }

Operands operands(const void* from, void* to, size_t count, unsigned type, void* stream) {
  // The gaps are the wider unsigned types.
  constexpr std::optional<Type> TYPES[] = {Type::i8, Type::u8, Type::i32, {}, Type::i64, {}, Type::f16, Type::f32, Type::f64, Type::bf16};
  require(type < std::size(TYPES) && TYPES[type], Failure::invalid_value, "a type must be known");
  return {from, to, count, *TYPES[type], stream};
}

}  // namespace

#define CALL(...) { return guarded<int>(SUCCESS, code_of, [&] { __VA_ARGS__; }); }

// `Reduction` has NCCL's numbers.
extern "C" {

const char* ncclGetErrorString(int code) { return code == INVALID_ARGUMENT ? "invalid argument" : "invalid usage"; }
int ncclGetUniqueId(UniqueId* id) CALL(Communicator::make_id(id->bytes, sizeof *id))
int ncclCommInitRank(Communicator** comm, int size, UniqueId id, int rank)
    CALL(*comm = new Communicator(Machine::cuda(), id.bytes, sizeof id, rank, size))
int ncclCommDestroy(Communicator* comm) CALL(delete comm)
int ncclGroupStart() CALL(Communicator::start_group())
int ncclGroupEnd() CALL(Communicator::end_group())

int ncclAllReduce(const void* from, void* to, size_t count, int type, Reduction op, Communicator* comm, void* stream)
    CALL(comm->all_reduce(operands(from, to, count, type, stream), op))
int ncclReduce(const void* from, void* to, size_t count, int type, Reduction op, int root, Communicator* comm, void* stream)
    CALL(comm->reduce(operands(from, to, count, type, stream), op, root))
int ncclReduceScatter(const void* from, void* to, size_t count, int type, Reduction op, Communicator* comm, void* stream)
    CALL(comm->reduce_scatter(operands(from, to, count, type, stream), op))
int ncclAllGather(const void* from, void* to, size_t count, int type, Communicator* comm, void* stream)
    CALL(comm->all_gather(operands(from, to, count, type, stream)))
int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, Communicator* comm, void* stream)
    CALL(comm->broadcast(operands(from, to, count, type, stream), root))
int ncclSend(const void* from, size_t count, int type, int peer, Communicator* comm, void* stream)
    CALL(comm->send(operands(from, nullptr, count, type, stream), peer))
int ncclRecv(void* to, size_t count, int type, int peer, Communicator* comm, void* stream)
    CALL(comm->receive(operands(nullptr, to, count, type, stream), peer))

}  // extern "C"
