// Rows never move. places[trees, rows] has each row's node, or all ones for a row that was not drawn.
// Macros: THREADS, ROWS and RESIDENT (of `route`), PLACE (a type), PLAIN (every feature is a byte, and none has subsets).
#define NOWHERE ((PLACE)-1)

INLINE int bin_at(const Bins& bins, const Feature* features, const Rule& rule, int row) {
  if (PLAIN) return __ldg(stepped(stepped((const u8*)bins.bytes, row, bins.row_step), rule.column, bins.lane_step));
  return routing::bin_of(bins, features, rule, row);
}

INLINE int side_at(const Rule& rule, const int* members, int node, int bin) {
  return PLAIN ? (unsigned)(bin - rule.low) < (unsigned)rule.span : routing::side_of(rule, members, node, bin);
}

// A child's cursor is (next place, first place) in the list; a negative one runs backwards from ~place.
INLINE unsigned list_place(int cursor) { return cursor ^ cursor >> 31; }

// Moves rows down to the current level, and lists those that its histograms need, in any order: the lighter child's if
// `paired`, else both. The grid is rows by trees; a thread takes ROWS rows, a block apart. Shared memory has the parents' rules
// and a blank for the rows that stay, then a count for each child and a spare for each lane, so that no row needs a branch.
KERNEL __launch_bounds__(THREADS, RESIDENT)
route(Bins bins, i64 rows, const Feature* __restrict__ features, const Rule* __restrict__ rules, const int* __restrict__ members,
      const int* __restrict__ level, bool paired, PLACE* __restrict__ places, int2* __restrict__ cursors, int* __restrict__ list) {
  extern __shared__ Rule table[];
  int t = threadIdx.x, row = blockIdx.x * (ROWS * THREADS) + t, remaining = rows - row;
  unsigned at[ROWS], found[ROWS];  // the row's parent and its bin, and later its count and its rank there
  places = held_pointer(places + blockIdx.y * rows + row), list = held_pointer(list + blockIdx.y * rows);
#pragma unroll
  for (int j = 0; j < ROWS; j++) at[j] = j * THREADS < remaining ? places[j * THREADS] : ~0u;
  unsigned first = level[0], width = level[1], above = level[2], parents = first - above, spare = width + (t & 31);
  if (width == 0) return;
  int* counts = (int*)(table + parents + 1);
  for (unsigned i = t; i <= parents; i += THREADS) {
    Rule rule = rules[above + min(i, parents - 1)];
    table[i] = i < parents && rule.children ? rule : Rule{-1, 0, 0, 0};
  }
  for (unsigned i = t; i < width; i += THREADS) counts[i] = 0;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS; j++) at[j] = min(at[j] - above, parents);
  if (PLAIN && bins.row_step == 1) {
    const u8* own = held_pointer((const u8*)bins.bytes + row);
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
      int column = table[at[j]].column;
      found[j] = column < 0 ? 0 : __ldg(stepped(own, column, bins.lane_step) + j * THREADS);
    }
  } else {
#pragma unroll
    for (int j = 0; j < ROWS; j++) found[j] = table[at[j]].children ? bin_at(bins, features, table[at[j]], row + j * THREADS) : 0;
  }
  asm volatile("" ::: "memory");  // or every row's rule is fetched early, and the registers run out
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    const Rule rule = table[at[j]];
    unsigned side = side_at(rule, members, above + at[j], found[j]), child = (rule.children >> 1) + side;
    if (rule.children) places[j * THREADS] = child;
    at[j] = (side ^ rule.children) & paired ? spare : min(child - first, spare);
    found[j] = atomicAdd(counts + at[j], 1);
  }
  __syncthreads();
  for (unsigned i = t; i < width; i += THREADS)
    if (counts[i]) counts[i] = atomicAdd(&cursors[i].x, counts[i]);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < ROWS; j++) {
    int* place = held_pointer(list + list_place(counts[at[j]] + found[j]));
    if (at[j] != spare) *place = row + j * THREADS;
  }
}

// The same for a level too wide for shared memory, whose rows seldom meet at a cursor. A thread takes one row.
KERNEL route_widely(Bins bins, i64 rows, const Feature* features, const Rule* rules, const int* members, const int* level,
                    bool paired, PLACE* places, int2* cursors, int* list) {
  i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x, offset = blockIdx.y * rows;
  PLACE node = row < rows ? places[offset + row] : NOWHERE;
  Rule rule = node == NOWHERE ? Rule{} : rules[node];
  if (!rule.children) return;
  int side = side_at(rule, members, node, bin_at(bins, features, rule, row)), child = (rule.children >> 1) + side;
  places[offset + row] = child;
  if (!paired || side == (rule.children & 1)) list[offset + list_place(atomicAdd(&cursors[child - level[0]].x, 1))] = row;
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
