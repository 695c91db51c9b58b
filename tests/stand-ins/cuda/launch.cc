// Loading modules, and running a grid one block at a time.

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "driver.h"
#include "module.h"

using namespace stand_in;

namespace {

struct Module {
  void* library;
  int device;
};

struct Function {
  const Entry* entry;
  int device;
};

// A fiber takes one thread after another until one has to meet the others, so most kernels need a single fiber.
// Switching by `_longjmp` avoids the system call that `swapcontext` makes.
class Grid {
 public:
  Grid(const Entry& entry, void** arguments, unsigned blocks, unsigned threads)
      : entry_(entry), arguments_(arguments), position_{{}, {}, {threads, 1, 1}, {blocks, 1, 1}, meet}, offered_(threads) {}

  void run() {
    running = this;
    for (position_.block.x = 0; position_.block.x < position_.grid_size.x; position_.block.x++) run_block();
  }

 private:
  struct Fiber {
    static constexpr size_t STACK = 32 << 10;
    std::unique_ptr<char[]> stack{new char[STACK]};
    jmp_buf state;
    unsigned thread, bits;
    bool is_waiting = false;
  };

  static inline thread_local Grid* running;

  void run_block() {
    size_t used = 0;
    for (started_ = 0; started_ < position_.block_size.x; used++) {
      if (used == fibers_.size()) add_fiber();
      resume(*fibers_[used]);
    }
    for (;;) {
      size_t waiting = 0;
      for (size_t i = 0; i < used; i++) waiting += fibers_[i]->is_waiting && fibers_[i]->bits == fibers_[0]->bits;
      bool are_done = true;
      for (size_t i = 0; i < used; i++) are_done &= !fibers_[i]->is_waiting;
      if (are_done) return;
      require(waiting == position_.block_size.x, Failure::kernel_failed, "all of a block's threads must meet at the same call");
      exchanged_ = offered_;
      for (size_t i = 0; i < used; i++) resume(*fibers_[i]);
    }
  }

  void add_fiber() {
    current_ = fibers_.emplace_back(new Fiber).get();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {current_->stack.get(), 0, Fiber::STACK};
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler_)) setcontext(&context);
  }

  void resume(Fiber& fiber) {
    current_ = &fiber;
    if (!_setjmp(scheduler_)) _longjmp(fiber.state, 1);
  }

  void pause() {
    if (!_setjmp(current_->state)) _longjmp(scheduler_, 1);
  }

  static void serve() {
    for (Grid& grid = *running;;) {
      grid.pause();
      Position& position = grid.position_;
      while (grid.started_ < position.block_size.x) {
        unsigned turn = grid.started_++;
        position.thread.x = position.block.x % 2 ? position.block_size.x - 1 - turn : turn;
        grid.entry_.call(grid.arguments_, &position);
      }
    }
  }

  static unsigned long long meet(unsigned long long value, unsigned bits) {
    Grid& grid = *running;
    Fiber& own = *grid.current_;
    own.thread = grid.position_.thread.x, own.bits = bits, own.is_waiting = true;
    grid.offered_[own.thread] = value;
    grid.pause();
    grid.position_.thread.x = own.thread, own.is_waiting = false;
    return grid.exchanged_[own.thread ^ bits];
  }

  const Entry& entry_;
  void** arguments_;
  Position position_;
  std::vector<unsigned long long> offered_, exchanged_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  Fiber* current_ = nullptr;
  unsigned started_ = 0;
  jmp_buf scheduler_;
};

}  // namespace

extern "C" {

int cuModuleLoadData(Module** module, const char* image) {
  return driver_call([&](Machine& machine) {
    uint64_t size;
    memcpy(&size, image, sizeof size);
    // The file stays open, or the loader would take the next one for this.
    int file = memfd_create("stand-in-module", MFD_CLOEXEC);
    bool is_written = write(file, image + sizeof size, size) == ssize_t(size);
    void* library = is_written ? dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW) : nullptr;
    require(library, Failure::invalid_value, "an image must be one that NVRTC made");
    *module = new Module{library, machine.need_current()};
  });
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return driver_call([&](Machine&) {
    auto* entry = static_cast<const Entry*>(dlsym(module->library, (name + std::string("_entry")).c_str()));
    require(entry, Failure::invalid_value, "a kernel must be in its module");
    *function = new Function{entry, module->device};
  });
}

int cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, void* stream, void** arguments, void** extra) {
  return driver_call([&](Machine& machine) {
    require(function->device == machine.need_current(), Failure::invalid_handle, "a kernel must be of the current context");
    require(blocks >= 1 && blocks < 1u << 31 && threads >= 1 && threads <= 1024, Failure::invalid_value,
            "a launch must be within the limits of grid and block");
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && !extra, Failure::unsupported,
            "the stand-in has one dimension, and static shared memory");
    if (value_of("refuse_launch")) throw Failure::invalid_value;
    const Entry& entry = *function->entry;
    std::vector<std::vector<char>> values;
    size_t total = 0;
    for (int i = 0; i < entry.count; i++) {
      values.emplace_back(static_cast<char*>(arguments[i]), static_cast<char*>(arguments[i]) + entry.sizes[i]);
      total += entry.sizes[i];
      void* address = entry.is_pointer[i] ? *static_cast<void**>(arguments[i]) : nullptr;
      auto device = machine.device_of(address, 0);
      require(!address || device == function->device || device == PINNED, Failure::invalid_value,
              "a kernel's pointers must be to its device's memory");
    }
    require(total <= 4096, Failure::invalid_value, "a kernel's parameters must fit in 4 KiB");
    add_to("launches");
    machine.own_stream(stream)->push([=, &entry, fails = value_of("fail_launch")]() mutable {
      if (fails) throw Failure::kernel_failed;
      std::vector<void*> addresses;
      for (auto& value : values) addresses.push_back(value.data());
      Grid(entry, addresses.data(), blocks, threads).run();
    });
  });
}

}  // extern "C"
