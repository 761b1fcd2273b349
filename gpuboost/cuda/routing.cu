// Rows never move. places[trees, rows] has each row's node, or all ones for a row that was not drawn.
// Macros: THREADS and ROWS (of `route`), PLACE (a type), PLAIN (every feature is a byte, and none has subsets).
#define SHARED_CURSORS 4096
#define NOWHERE ((PLACE)-1)

INLINE int bin_at(const Bins& bins, const Feature* features, const Rule& rule, int row) {
  if (PLAIN) return __ldg((const u8*)bins.bytes + (u64)(unsigned)row * (unsigned)bins.row_step + (u64)(unsigned)rule.column * (unsigned)bins.lane_step);
  return routing::bin_of(bins, features, rule, row);
}

INLINE int side_at(const Rule& rule, const int* members, int node, int bin) {
  return PLAIN ? (unsigned)(bin - rule.low) < (unsigned)rule.span : routing::side_of(rule, members, node, bin);
}

// Moves rows down to the current level, and lists those that its histograms need, in any order: the lighter child's if
// `paired`, else both. A child's cursor is (next place, first place) in the list; a negative one runs backwards from ~place.
// The grid is rows by trees; a thread takes ROWS rows, a block apart. ROWS * THREADS is at most 2^16.
KERNEL __launch_bounds__(THREADS, 1024 / THREADS)
route(Bins bins, i64 rows, const Feature* __restrict__ features, const Rule* __restrict__ rules, const int* __restrict__ members,
      const int* __restrict__ level, bool paired, PLACE* __restrict__ places, int2* __restrict__ cursors, int* __restrict__ list) {
  __shared__ int counts[SHARED_CURSORS];
  int t = threadIdx.x, row = blockIdx.x * (ROWS * THREADS) + t, remaining = rows - row, node[ROWS], held[ROWS];
  places += blockIdx.y * rows + row, list += blockIdx.y * rows;
#pragma unroll
  for (int j = 0; j < ROWS; j++) node[j] = j * THREADS < remaining ? places[j * THREADS] : NOWHERE;
  int first = level[0], width = level[1], shared_width = min(width, SHARED_CURSORS);
  if (width == 0) return;
  for (int i = t; i < shared_width; i += THREADS) counts[i] = 0;
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    Rule rule = (PLACE)node[j] == NOWHERE ? Rule{} : rules[node[j]];
    held[j] = rule.children ? bin_at(bins, features, rule, row + j * THREADS) : -1;
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS; j++) {  // `held` goes from the row's bin to its child and its rank there
    if (held[j] < 0) continue;
    Rule rule = rules[node[j]];
    int side = side_at(rule, members, node[j], held[j]), child = (rule.children >> 1) + side - first;
    places[j * THREADS] = first + child, held[j] = -1;
    if (paired && side != (rule.children & 1)) continue;
    if (child < SHARED_CURSORS) {
      held[j] = child << 16 | atomicAdd(counts + child, 1);
    } else {
      int at = atomicAdd(&cursors[child].x, 1);
      list[at ^ at >> 31] = row + j * THREADS;
    }
  }
  __syncthreads();
  for (int i = t; i < shared_width; i += THREADS)
    if (counts[i]) counts[i] = atomicAdd(&cursors[i].x, counts[i]);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    if (held[j] < 0) continue;
    int at = counts[held[j] >> 16] + (held[j] & 0xffff);
    list[at ^ at >> 31] = row + j * THREADS;
  }
}

// Takes each row the rest of the way down. Adds its leaf to margins[trees, rows], or if there are `leaves`, notes it there.
// The grid is rows by trees; a thread takes 4 rows, a block apart, in step.
KERNEL __launch_bounds__(256)
settle(Bins bins, i64 rows, const Feature* __restrict__ features, const Node* __restrict__ nodes, const Rule* __restrict__ rules,
       const int* __restrict__ members, const PLACE* __restrict__ places, double* __restrict__ margins, int* __restrict__ leaves) {
  i64 offset = blockIdx.y * rows;
  int row[4], node[4];
  bool is_drawn[4], is_moving = true;
  double margin[4];
#pragma unroll
  for (int j = 0; j < 4; j++) {
    row[j] = least((blockIdx.x * 4 + j) * 256 + threadIdx.x, rows - 1);
    PLACE place = places[offset + row[j]];
    is_drawn[j] = place != NOWHERE, node[j] = is_drawn[j] ? place : blockIdx.y;
    margin[j] = leaves ? 0 : margins[offset + row[j]];
  }
  while (is_moving) {
    Rule rule[4];
    int bin[4];
#pragma unroll
    for (int j = 0; j < 4; j++) rule[j] = rules[node[j]];
#pragma unroll
    for (int j = 0; j < 4; j++) bin[j] = rule[j].children ? bin_at(bins, features, rule[j], row[j]) : 0;
    is_moving = false;
#pragma unroll
    for (int j = 0; j < 4; j++)
      if (rule[j].children) node[j] = (rule[j].children >> 1) + side_at(rule[j], members, node[j], bin[j]), is_moving = true;
  }
#pragma unroll
  for (int j = 0; j < 4; j++) {
    if ((blockIdx.x * 4 + j) * 256 + threadIdx.x >= rows) break;
    if (leaves) leaves[offset + row[j]] = is_drawn[j] ? node[j] : -1;
    else margins[offset + row[j]] = margin[j] + nodes[node[j]].value;
  }
}
