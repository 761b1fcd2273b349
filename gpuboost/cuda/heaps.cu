// Prediction for many narrow rows. A value becomes a byte, its rank among the forest's cuts in its column, and a split
// becomes 4 bytes, so that thousands of rows and whole trees fit in shared memory together.
// Macros: DEPTH, THREADS (of `add_heaps`), AT_ONCE (heaps in shared memory), BUFFER_BYTES (room for them, and for Cuts).
#include "forest.cuh"
#define ROWS (4 * THREADS)
#define MISSING 255

// A tree filled out to DEPTH. Node 1 is the root, and node i has children 2i and 2i + 1. A split's bytes are, from the top,
// (-low, span, 0, column): ranks in low:low + span go right.
struct __align__(16) Heap { unsigned splits[1 << DEPTH]; double leaves[1 << DEPTH]; };

// Those of 32 columns, rising and filled out with infinity. A lane that searches its own column has its own bank.
struct __align__(16) Cuts { VALUE values[256][32]; };

INLINE unsigned rank_of(const Cuts& cuts, int lane, VALUE x) {
  unsigned rank = 0;
#pragma unroll
  for (int half = 128; half; half >>= 1) rank += cuts.values[rank + half - 1][lane] < x ? half : 0;
  return x == x ? rank : MISSING;
}

INLINE void stage(void* shared, const void* global, int bytes) {
  __syncthreads();
#pragma unroll 6
  for (int i = threadIdx.x; i < bytes / 16; i += THREADS) ((uint4*)shared)[i] = __ldg((const uint4*)global + i);
  __syncthreads();
}

// Writes heaps[outputs, rounds]. A thread takes one leaf of one heap, and the splits of which that is the leftmost.
KERNEL fill_heaps(i64 outputs, i64 rounds, const int2* trees, const Step* steps, const double* values, const Cuts* cuts, Heap* heaps) {
  i64 task = (i64)blockIdx.x * blockDim.x + threadIdx.x, tree = task >> DEPTH;
  if (tree >= outputs * rounds) return;
  Heap& heap = heaps[tree % outputs * rounds + tree / outputs];
  int leaf = task & ((1 << DEPTH) - 1), root = trees[tree].x, node = root;
  for (int below = DEPTH; below; below--) {
    Step step = steps[node];
    if (leaf % (1 << below) == 0) {
      unsigned low = rank_of(cuts[step.column() / 32], step.column() % 32, step.threshold) + !step.is_category();
      unsigned span = step.is_category() ? 1 : MISSING + step.sends_missing_right() - low;
      heap.splits[((1 << DEPTH) + leaf) >> below] = step.is_split() ? -low << 24 | span << 16 | step.column() : 0;
    }
    node = root + step.left() + (step.is_split() ? leaf >> (below - 1) & 1 : 0);
  }
  heap.leaves[leaf] = values[node];
  if (leaf == 0) heap.splits[0] = 0;
}

// Adds leaves to margins[outputs, rows] in the trees' order, as the CPU does. A block takes ROWS rows. While it ranks them a
// lane takes a column; then a thread takes 4 rows, which share a word of ranks[columns, ROWS], so no two lanes share a bank.
KERNEL __launch_bounds__(THREADS, 1024 / THREADS)
add_heaps(i64 rows, i64 outputs, i64 rounds, const Heap* __restrict__ heaps, const Cuts* __restrict__ cuts, i64 columns,
          const Source* __restrict__ sources, double* __restrict__ margins) {
  extern __shared__ __align__(16) u8 buffer[];
  u8* ranks = buffer + BUFFER_BYTES;
  int t = threadIdx.x, lane = t & 31;
  i64 first_row = (i64)blockIdx.x * ROWS, row = first_row + 4 * t;
  for (int column = lane; column - lane < columns; column += 32) {
    stage(buffer, cuts + column / 32, sizeof(Cuts));
    for (int at = t / 32 * RUN; at < ROWS && column < columns; at += THREADS / 32 * RUN) {
      Run run = read_run(sources[column], first_row + at, rows);
      unsigned words[RUN / 4] = {};
#pragma unroll
      for (int j = 0; j < RUN; j++) words[j / 4] |= rank_of(*(const Cuts*)buffer, lane, run.values[j]) << 8 * (j % 4);
      *(uint4*)(ranks + column * ROWS + at) = make_uint4(words[0], words[1], words[2], words[3]);
    }
  }
  for (int output = 0; output < outputs; output++, margins += rows, heaps += rounds) {
    double margin[4];
#pragma unroll
    for (int j = 0; j < 4; j++) margin[j] = row + j < rows ? margins[row + j] : 0;
    for (int first = 0; first < rounds; first += AT_ONCE) {
      int count = min(AT_ONCE, (int)rounds - first);
      stage(buffer, heaps + first, count * sizeof(Heap));
      for (const Heap* heap = (const Heap*)buffer; count--; heap++) {
        unsigned node[4] = {1, 1, 1, 1};
#pragma unroll
        for (int level = 0; level < DEPTH; level++)
#pragma unroll
          for (int j = 0; j < 4; j++) {
            unsigned split = heap->splits[node[j]], rank = ranks[(split & 0xff) * ROWS + 4 * t + j];
            node[j] = 2 * node[j] + (split + (rank << 24) < __byte_perm(split, 0, 0x2444));
          }
#pragma unroll
        for (int j = 0; j < 4; j++) margin[j] += heap->leaves[node[j] - (1 << DEPTH)];
      }
    }
#pragma unroll
    for (int j = 0; j < 4; j++)
      if (row + j < rows) margins[row + j] = margin[j];
  }
}
