// Kernels that only move elements, of SIZE bytes each.

struct alignas(SIZE) Element {
  unsigned char bytes[SIZE];
};

KERNEL copy_strided(const Element* from, Element* to, int count, Walk<2> walk) {
  unsigned i = thread_index();
  if (i >= count) return;
  int offsets[2];
  walk.at(i, offsets);
  to[offsets[1]] = from[offsets[0]];
}

// The table has `rows` rows from index `first` on, out of `all`, which is negative if it is not known.
KERNEL look_up(const Element* table, const INDEX* indices, Element* out, int count, int width, int rows, i64 first,
               i64 all, int has_padding, i64 padding, Fault* fault) {
  unsigned i = thread_index();
  if (i >= count) return;
  i64 index = indices[i / width];
  bool is_padding = has_padding && index == padding;
  if (!is_padding && all >= 0 && (index < 0 || index >= all)) fault->report(Fault::BAD_INDEX, index, all);
  u64 row = minus(index, first);
  out[i] = !is_padding && row < rows ? table[row * width + i % width] : Element{};
}
