// Numbers the distinct strings of an Arrow-layout column with a hash table. Macro: OFFSET (the offsets' type).
// A thread takes a row. Counts stay under 2^31, as a cuDF column's rows do.
#define MAX_PROBES 64

// owners[slots] is one more than the row that took each slot, and ids[slots] that string's number. A new string's bytes
// go to `text`, at spans[id]. counts is (strings, bytes, gave up). codes[rows] gets each row's slot, or -1 for a null.
KERNEL find_slots(i64 rows, i64 first, const OFFSET* __restrict__ offsets, const u8* __restrict__ chars, const unsigned* valid,
                  i64 slots, i64 room, int* owners, int* ids, int2* spans, u8* text, int* counts, int* codes) {
  i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  codes[row] = -1, offsets += first;
  if (valid && !(valid[(first + row) >> 5] >> ((first + row) & 31) & 1)) return;
  const u8* own = chars + offsets[row];
  i64 size = offsets[row + 1] - offsets[row];
  u64 hash = size;
  for (i64 i = 0; i < size; i++) hash = hash * 1099511628211ULL + own[i];
  hash = hashing::mix(hash);
  for (int probe = 0; probe < MAX_PROBES; probe++) {
    int slot = (hash + probe) & (slots - 1), owner = owners[slot];  // a stale 0 only costs the swap
    if (owner == 0) owner = atomicCAS(owners + slot, 0, (int)row + 1);
    bool is_same = owner == 0 || offsets[owner] - offsets[owner - 1] == size;
    for (i64 i = 0; owner && is_same && i < size; i++) is_same = chars[offsets[owner - 1] + i] == own[i];
    if (!is_same) continue;
    codes[row] = slot;
    if (owner) return;
    int id = ids[slot] = atomicAdd(counts, 1), at = atomicAdd(counts + 1, (int)least(size, room));
    if (at < 0 || at + size > room) break;
    spans[id] = {at, at + (int)size};
    for (int i = 0; i < size; i++) text[at + i] = own[i];
    return;
  }
  counts[2] = 1;
}

KERNEL number_slots(i64 rows, const int* ids, int* codes) {
  i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows && codes[row] >= 0) codes[row] = ids[codes[row]];
}
