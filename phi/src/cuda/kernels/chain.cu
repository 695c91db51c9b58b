// Elementwise operators. BODY computes `result` from `load`s, and T is its type.

// A coefficient. They are arguments so that layers which differ only in them share one kernel.
union Word {
  float as_float;
  double as_double;
  i64 as_i64;
};

struct Operands {
  const void* addresses[8];
  Word words[48];
};

#define load(type, i) static_cast<const type*>(operands.addresses[i])[offsets[i]]

KERNEL chain(T* out, int count, Operands operands, Walk<8> walk, Fault* fault) {
  unsigned i = thread_index();
  if (i >= count) return;
  int offsets[8];
  walk.at(i, offsets);
  BODY
  out[i] = result;
}
