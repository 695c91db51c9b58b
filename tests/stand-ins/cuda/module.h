// What a compiled module and the driver have in common.
#pragma once

struct Dim3 {
  unsigned x, y, z;
};

// Where the running thread is, and how it meets the others.
struct Position {
  Dim3 thread, block, block_size, grid_size;
  // Gives the value of the thread whose index differs by these bits, or with 0 is a barrier.
  unsigned long long (*meet)(unsigned long long value, unsigned bits);
};

// A module exports one for each kernel, under the kernel's name followed by `_entry`.
struct Entry {
  int count;
  unsigned sizes[32];
  bool is_pointer[32];
  void (*call)(void** arguments, const Position* position);
};
