// Rows never move. places[trees, rows] has each row's node, or all ones for a row that was not drawn.
// Macros: PLACE (a type), PLAIN (every feature is a byte, and none has subsets).
#define THREADS 512
#define ROWS 8
#define SHARED_CURSORS 4096
#define NOWHERE ((PLACE)-1)

INLINE int bin_at(const Bins& bins, const Feature* features, const Rule& rule, int row) {
  if (PLAIN) return __ldg((const u8*)bins.bytes + row * bins.row_step + rule.column * bins.lane_step);
  return routing::bin_of(bins, features, rule, row);
}

INLINE int side_at(const Rule& rule, const int* members, int node, int bin) {
  return PLAIN ? (unsigned)(bin - rule.low) < (unsigned)rule.span : routing::side_of(rule, members, node, bin);
}

// Moves rows down to the current level, and lists those that its histograms need, in any order: the lighter child's if
// `paired`, else both. cursors[child] counts them. The grid is rows by trees; a thread takes ROWS rows, a block apart.
KERNEL __launch_bounds__(THREADS, 2)
route(Bins bins, i64 rows, const Feature* __restrict__ features, const Node* __restrict__ nodes, const Rule* __restrict__ rules,
      const int* __restrict__ members, const int* __restrict__ level, bool paired, PLACE* __restrict__ places,
      int* __restrict__ cursors, int* __restrict__ list) {
  __shared__ int counts[SHARED_CURSORS];
  int first = level[0], width = level[1], t = threadIdx.x, row = blockIdx.x * (ROWS * THREADS) + t;
  if (width == 0) return;
  bool is_shared = width <= SHARED_CURSORS;
  places += blockIdx.y * rows, list += blockIdx.y * rows;
  int node[ROWS], bin[ROWS], rank[ROWS];
  Rule rule[ROWS];
#pragma unroll
  for (int j = 0; j < ROWS; j++) node[j] = row + j * THREADS < rows ? places[row + j * THREADS] : NOWHERE;
  for (int i = t; is_shared && i < width; i += THREADS) counts[i] = 0;
#pragma unroll
  for (int j = 0; j < ROWS; j++) rule[j] = (PLACE)node[j] == NOWHERE ? Rule{} : rules[node[j]];
#pragma unroll
  for (int j = 0; j < ROWS; j++) bin[j] = rule[j].children ? bin_at(bins, features, rule[j], row + j * THREADS) : 0;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    rank[j] = -1;
    if (rule[j].children == 0) continue;
    int side = side_at(rule[j], members, node[j], bin[j]);
    node[j] = (rule[j].children >> 1) + side - first;
    places[row + j * THREADS] = first + node[j];
    if (!paired || side == (rule[j].children & 1)) rank[j] = is_shared ? atomicAdd(counts + node[j], 1) : atomicAdd(cursors + node[j], 1);
  }
  auto list_start = [&](int child) {  // a right child's rows fill its parent's run from the back
    const Node& parent = nodes[nodes[first + child].parent];
    return child & 1 ? -parent.end : parent.begin;
  };
  if (is_shared) {
    __syncthreads();
    for (int i = t; i < width; i += THREADS)
      if (counts[i]) counts[i] = atomicAdd(cursors + i, counts[i]) + list_start(i);
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    if (rank[j] < 0) continue;
    int at = rank[j] + (is_shared ? counts[node[j]] : list_start(node[j]));
    list[node[j] & 1 ? ~at : at] = row + j * THREADS;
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
