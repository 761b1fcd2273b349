// Histograms are int64 [jobs, cells, 2]. A job's rows are shared out as items, one to a block, which sums them in 32-bit
// shared counters. A narrow value is at most 2^narrow_bits, and after every 7 * 2^(28 - narrow_bits) rows the counters
// past 2^28 are moved out, so none overflows. Wide values go straight to the histogram.
// Macros: THREADS and RESIDENT (blocks a processor), LANES (32 or 64: the bytes of a row that a block takes),
// TEAM (threads a row of entries).
#define COUNTERS (512 * LANES)
#define HESSIANS (LANES == 32 ? 32 : COUNTERS / 2)  // how far a byte's second counter is from its first
#define IN_FLIGHT 2  // rows a thread
#define TILE 1024
#define DIRECT_ROWS 48  // up to here, clearing and emptying the counters costs more than it saves

struct __align__(16) Item { i64 list; int count, job, tree, part, parts, unused; };

// Block 0 gives the batch's nodes their runs of the row list, from what `route` counted, and cuts the jobs into about
// `target` items. The other blocks clear the histograms.
KERNEL plan(Settings settings, Node* nodes, const Rule* rules, const int* level, const int2* cursors, i64 start,
            i64 count, bool paired, i64 target, i64 least_share, i64 capacity, Item* items, longlong2* out) {
  int first = level[0], jobs = (int)least(count, level[1] - start) >> paired, t = threadIdx.x;
  if (blockIdx.x) {
    i64 step = (i64)(gridDim.x - 1) * blockDim.x;
    for (i64 i = (i64)(blockIdx.x - 1) * blockDim.x + t; i < jobs * settings.cells; i += step) out[i] = {0, 0};
    return;
  }
  auto rows_of = [&](int job) -> int {  // of a pair, only the listed child has a count
    if (first == 0) return settings.subsample < 1 ? cursors[0].x : settings.rows;
    int2 one = cursors[paired ? 2 * job : start + job], other = paired ? cursors[2 * job + 1] : int2{0, 0};
    return one.x - one.y + other.x - other.y;
  };
  i64 own = 0, total;
  for (int job = t; job < jobs; job += blockDim.x) own += rows_of(job);
  block_sum_before(own, total);
  unsigned share = least(most((float)total / (2 * jobs <= target ? target - jobs : target) * 1.0001f + 1, least_share), 1 << 30);
  int made = 0;
  for (int base = 0; base < jobs; base += blockDim.x) {
    int job = base + t, rows = job < jobs ? rows_of(job) : 0, parts = (rows + share - 1) / share, more;
    int at = made + block_sum_before(parts, more);
    made += more;
    if (job >= jobs) continue;
    int index = nodes::job_node(nodes, rules, first + start, job, paired), begin = 0, tree = nodes[index].tree;
    if (first) {  // a left child's rows were listed from the front of its parent's run, a right child's from the back
      const Node& parent = nodes[nodes[index].parent];
      int from = parent.begin, to = parent.end, side = index - parent.left;
      begin = side ? to - rows : from;
      if (paired) nodes[index + 1 - 2 * side].begin = side ? from : from + rows, nodes[index + 1 - 2 * side].end = side ? begin : to;
    }
    nodes[index].begin = begin, nodes[index].end = begin + rows;
    i64 list = first ? tree * settings.rows + begin : settings.subsample < 1 ? 0 : -1;
    for (int part = 0; part < parts; part++) items[at + part] = Item{list, rows, job, tree, part, parts, 0};
  }
  for (int i = made + t; i < capacity; i += blockDim.x) items[i].count = 0;
}

INLINE int safe_rows(const Settings& settings) { return 7 << (28 - settings.narrow_bits); }

// An item takes every `parts`-th tile of its job's rows, so that all blocks move through the data together and share what
// the cache holds. Its tiles begin at first, first + step and so on.
struct Tiles { unsigned first, step, size; };

INLINE Tiles tiles_of(const Settings& settings, const Item& item, int longest) {
  int reach = item.parts * min(longest, safe_rows(settings));
  unsigned tiles = item.parts * ((item.count - 1) / reach + 1), size = ((item.count - 1) / tiles + 16) & ~15;
  return {item.part * size, item.parts * size, size};
}

// Calls add(begin, limit) on each tile, where values past `limit` are wide. spill(i) adds one counter to the histogram,
// and empty() adds them all.
template <class Add, class Spill, class Empty>
INLINE void sum_tiles(const Settings& settings, const Item& item, Tiles tiles, int* counters, int used, Add add, Spill spill, Empty empty) {
  bool is_direct = item.count <= DIRECT_ROWS;
  unsigned room = safe_rows(settings);
  if (!is_direct) {
    for (int i = threadIdx.x; i < used / 4; i += THREADS) ((int4*)counters)[i] = make_int4(0, 0, 0, 0);
    __syncthreads();
  }
  for (unsigned begin = tiles.first; begin < item.count; begin += tiles.step, room -= tiles.size) {
    if (room < tiles.size) {
      __syncthreads();
      for (int i = threadIdx.x; i < used / 4; i += THREADS) {
        int4 four = ((int4*)counters)[i];
        if ((abs(four.x) | abs(four.y) | abs(four.z) | abs(four.w)) >> 28 == 0) continue;
#pragma unroll 1
        for (int k = 4 * i; k < 4 * i + 4; k++)
          if (abs(counters[k]) >> 28) spill(k), counters[k] = 0;
      }
      __syncthreads();
      room = safe_rows(settings);
    }
    add(begin, is_direct ? -1.0f : (float)(1 << settings.narrow_bits));
  }
  if (!is_direct) __syncthreads(), empty();
}

INLINE void add_wide(i64* cell, float2 pair, float2 scale) {
  atomic_add(cell, 0, quanta::gradient_quanta(pair.x, scale.x));
  atomic_add(cell, 1, quanta::hessian_quanta(pair.y, scale.y));
}

INLINE void add_wide_strip(i64* out, const int2* lanes, uint4 q, float2 pair, float2 scale) {
#pragma unroll 1
  for (int k = 0; k < 16 && lanes[k].y; k++) {
    add_wide(out + 2 * (lanes[k].x + (q.x & 0xff)), pair, scale);
    q = make_uint4(__funnelshift_r(q.x, q.y, 8), __funnelshift_r(q.y, q.z, 8), __funnelshift_r(q.z, q.w, 8), q.w >> 8);
  }
}

// gradient_quanta and hessian_quanta in single precision, which is exact because scales are powers of two.
INLINE bool narrow_quanta(float2 pair, float2 scale, float limit, int& g, int& h) {
  float x = pair.x * scale.x, y = pair.y * scale.y;
  g = __float2int_rn(x), h = max(__float2int_rn(y), (int)(pair.y > 0));
  return fmaxf(fabsf(x), y) <= limit;
}

template <class Four> INLINE Four exchanged(Four q, bool neighbours, bool halves) {
  if (neighbours) q = Four{q.y, q.x, q.w, q.z};
  return halves ? Four{q.z, q.w, q.x, q.y} : q;
}

// bins is [rows, stride] bytes, holding rows first_row : last_row. lanes[lane] is (first cell, cells), and heights[group]
// the most cells of any of a group's LANES lanes. The grid is items by groups, groups fastest. A thread takes 16 bytes of a row.
// A bin has 64 counters in a row; threads visit their bytes in XOR order, so a warp's 32 adds go to 32 banks.
// A last group of one strip gives each half warp its own copy.
KERNEL __launch_bounds__(THREADS, RESIDENT)
sum_bytes(Settings settings, const u8* __restrict__ bins, i64 stride, i64 first_row, i64 last_row, i64 strips,
          const int2* __restrict__ lanes, const int* __restrict__ heights, const Item* __restrict__ items,
          const int* __restrict__ list, const float2* __restrict__ gradients, const double* __restrict__ scales, i64* out) {
  extern __shared__ __align__(16) int counters[];
  int groups = (strips - 1) / (LANES / 16) + 1, group = blockIdx.x % groups, t = threadIdx.x;
  const Item item = items[blockIdx.x / groups];
  if (item.count == 0) return;
  int height = heights[group], own_strips = min((int)strips - group * (LANES / 16), LANES / 16);
  int shift = min(own_strips - 1, 2);  // a row has 2^shift threads
  int slot = held(t >> shift), slots = THREADS >> shift, strip = t - (slot << shift), first_lane = LANES * group + 16 * strip;
  int column = shift ? strip : t >> 4 & 1, turn = held((shift ? t >> 1 : t) & 15);
  scales += 2 * item.tree, out += 2 * item.job * settings.cells, list = held_pointer(list + item.list);
  gradients = held_pointer(gradients + item.tree * settings.rows), bins = held_pointer(bins + first_lane - first_row * stride);
  float2 scale = make_float2(held((float)scales[0]), held((float)scales[1]));
  unsigned banks = held((0x0400 ^ turn * 0x0404) + column * 0x4040), selectors[4];  // byte offsets of the first two visits
#pragma unroll
  for (int k = 0; k < 4; k++) selectors[k] = held(0x6604 + (k & 1) + (((k ^ turn) & 3) << 4));

  // While one tile is added, the next one's rows are on their way, and so are the row numbers of the one after.
  struct Row { uint4 bytes; float2 pair; } next[IN_FLIGHT] = {};
  int listed[IN_FLIGHT];
  const Tiles tiles = tiles_of(settings, item, IN_FLIGHT * slots);
  unsigned size = strip < own_strips ? tiles.size : 0;
  auto look_up = [&](unsigned begin) {
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
      unsigned own = slot + j * slots, at = begin + own;
      bool is_real = (own < size) & (at < item.count);
      listed[j] = is_real ? at : -1;
      if (is_real & (item.list >= 0)) listed[j] = __ldg(list + at);
    }
  };
  auto fetch = [&] {
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) {
      next[j].pair.y = -1;  // no row
      if ((unsigned)(listed[j] - (int)first_row) >= (unsigned)(last_row - first_row)) continue;
      next[j].bytes = __ldg((const uint4*)stepped(bins, listed[j], stride)), next[j].pair = __ldg(gradients + (unsigned)listed[j]);
    }
  };
  look_up(tiles.first), fetch(), look_up(tiles.first + tiles.step);

  auto add = [&](unsigned begin, float limit) {
    Row rows[IN_FLIGHT];
#pragma unroll
    for (int j = 0; j < IN_FLIGHT; j++) rows[j] = next[j];
    fetch(), look_up(begin + 2 * tiles.step);
#pragma unroll
    for (const Row& row : rows) {
      if (row.pair.y < 0) continue;
      int g, h;
      if (!narrow_quanta(row.pair, scale, limit, g, h)) {
        add_wide_strip(out, lanes + first_lane, row.bytes, row.pair, scale);
        continue;
      }
      uint4 q = exchanged(row.bytes, turn & 4, turn & 8);
      unsigned words[4] = {q.x, q.y, q.z, q.w};
#pragma unroll
      for (int k = 0; k < 16; k++) {
        unsigned offset;  // one permute makes bin * 256 + column * 4
        asm("prmt.b32 %0, %1, %2, %3;" : "=r"(offset) : "r"(words[k >> 2]), "r"(banks ^ (k >> 1) * 0x0808u), "r"(selectors[k & 3]));
        int* counter = (int*)((char*)counters + offset);
        atomicAdd(counter, g), atomicAdd(counter + HESSIANS, h);
      }
    }
  };
  auto lane_of = [&](int column) { return lanes[LANES * group + (shift ? column : column & ~16)]; };
  auto spill = [&](int i) {
    int2 lane = lane_of(i % LANES);
    if (lane.y) atomic_add(out, 2 * (lane.x + i / 64 % 256) + (i & HESSIANS ? 1 : 0), counters[i]);
  };
  // Four threads fill one 32-byte sector of the histogram. Their counters share a bank, so each reads four lanes' in XOR order.
  auto empty = [&] {
    int word = t & 3, first = (t >> 2 & 7) + (t & (LANES - 32));
    int2 own[4];
#pragma unroll
    for (int k = 0; k < 4; k++) own[k] = lane_of(first + 8 * k);
    for (int bin = t / LANES * 2 + (word >> 1); bin < height; bin += THREADS / LANES * 2) {
      const int* row = counters + 64 * bin + (word & 1) * HESSIANS + first;
      int4 q = make_int4(row[8 * word], row[8 * (word ^ 1)], row[8 * (word ^ 2)], row[8 * (word ^ 3)]);
      q = exchanged(q, word & 1, word & 2);
      int values[4] = {q.x, q.y, q.z, q.w};
#pragma unroll
      for (int k = 0; k < 4; k++)
        if (values[k] && own[k].y) atomic_add(out, 2 * (own[k].x + bin) + (word & 1), values[k]);
    }
  };
  sum_tiles(settings, item, tiles, counters, 64 * height + (LANES > 32) * HESSIANS, add, spill, empty);
}

// The features that are stored as entries; a block an item, and TEAM threads a row. Counters are [2][cells] for as many
// cells as fit, and the others are added directly. A row adds to a cell at most once.
KERNEL __launch_bounds__(THREADS, RESIDENT)
sum_entries(Settings settings, Bins bins, const Item* __restrict__ items, const int* __restrict__ list,
            const float2* __restrict__ gradients, const double* __restrict__ scales, i64* out) {
  extern __shared__ __align__(16) int counters[];
  const Item item = items[blockIdx.x];
  if (item.count == 0) return;
  gradients += item.tree * settings.rows, scales += 2 * item.tree, out += 2 * (item.job * settings.cells + bins.first_cell);
  float2 scale = make_float2(scales[0], scales[1]);
  int kept = least(COUNTERS / 2, settings.cells - bins.first_cell);
  const i64* starts = (const i64*)bins.starts;
  const int* entries = (const int*)bins.entries;

  const Tiles tiles = tiles_of(settings, item, TILE);
  auto add = [&](unsigned begin, float limit) {
    for (unsigned i = begin + threadIdx.x / TEAM; i < min(begin + tiles.size, item.count); i += THREADS / TEAM) {
      int row = item.list < 0 ? i : list[item.list + i], g, h;
      i64 first = starts ? starts[row] : row * bins.width, last = starts ? starts[row + 1] : first + bins.width;
      float2 pair = gradients[row];
      for (i64 entry = first + threadIdx.x % TEAM; entry < last; entry += TEAM) {
        int cell = entries[entry];
        if (narrow_quanta(pair, scale, limit, g, h) && cell < kept) atomicAdd(counters + cell, g), atomicAdd(counters + kept + cell, h);
        else add_wide(out + 2 * cell, pair, scale);
      }
    }
  };
  auto spill = [&](int i) { atomic_add(out, 2 * (i % kept) + i / kept, counters[i]); };
  auto empty = [&] {
    for (int word = threadIdx.x; word < 2 * kept; word += THREADS)
      if (int value = counters[(word & 1) * kept + (word >> 1)]) atomic_add(out, word, value);
  };
  sum_tiles(settings, item, tiles, counters, (2 * kept + 3) & ~3, add, spill, empty);
}

// Copies the listed rows of one page from host memory to their places in a page buffer; both hold first_row : last_row.
// The grid is items by any number. A warp looks at 32 entries of the list at a time, then copies the rows that it needs.
KERNEL fetch_rows(const uint4* __restrict__ host, uint4* __restrict__ page, i64 words, i64 first_row, i64 last_row,
                  const Item* __restrict__ items, const int* __restrict__ list) {
  const Item item = items[blockIdx.x];
  if (item.count == 0) return;
  int lane = threadIdx.x & 31, threads = gridDim.y * blockDim.x;
  for (i64 at = (i64)item.part * threads + blockIdx.y * blockDim.x + threadIdx.x; at - lane < item.count; at += item.parts * threads) {
    int own = at < item.count ? list[item.list + at] : -1;
    for (unsigned wanted = __ballot_sync(ALL_LANES, own >= first_row && own < last_row); wanted; wanted &= wanted - 1) {
      i64 offset = (__shfl_sync(ALL_LANES, own, __ffs(wanted) - 1) - first_row) * words;
      for (int word = lane; word < words; word += 32) page[offset + word] = host[offset + word];
    }
  }
}
