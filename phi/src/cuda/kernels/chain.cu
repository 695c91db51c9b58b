// Elementwise operators. The macro BODY reads the operands with `load`, and defines `result`, whose type is T.

// One coefficient. Coefficients are arguments, so that chains that differ only in them share one kernel.
union Word {
  float as_float;
  double as_double;
  i64 as_i64;
};

// The lengths must match `Chain::MAX_OPERANDS` and `MAX_WORDS`.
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
