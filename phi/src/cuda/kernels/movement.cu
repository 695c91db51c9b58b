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

// The table may be a shard of a larger one. It has `rows` rows, for the indices from `first` on. The whole has
// `all` rows, which is negative if that is not known. The padding index and other shards' rows read as zeros.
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
