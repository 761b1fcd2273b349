// The exact method. Macros: VALUE (a type), BOUNDED (whether anything clips a leaf).
// The batch is `count` nodes of the level from its `start`-th on, or as many as there are. homes is [trees, rows];
// marks and trails are [cells, count]; a mixed tile is (cell, feature), and spans[cell] are its entries.
// Sums are int64 and under 2^62, by the choice of scales.
#define SHARED_NODES 2048
#define STEPS 4  // of 32 entries, whose reads are in flight together

// A row's place in the batch, or -1.
INLINE int place_of(int home, int first, int count) { return (unsigned)(home - first) < (unsigned)count ? home - first : -1; }

// slopes is [count, 2], as the bits of non-negative doubles. The grid is blocks by trees, and strides over the rows.
KERNEL find_slopes(i64 rows, const int* level, i64 start, i64 count, const double* scales, const float* __restrict__ gradients,
                   const int* __restrict__ homes, i64* slopes) {
  __shared__ i64 steepest[2 * SHARED_NODES];
  int first = level[0] + start, shared = count <= SHARED_NODES ? 2 * count : 0;
  for (int i = threadIdx.x; i < shared; i += blockDim.x) steepest[i] = 0;
  __syncthreads();
  i64* out = shared ? steepest : slopes;
  for (i64 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    int place = place_of(homes[blockIdx.y * rows + row], first, count);
    if (place < 0) continue;
    double slope = exact::slope_of(gradients, scales, blockIdx.y, blockIdx.y * rows + row);
    i64 *own = out + 2 * place + (slope < 0), bits = bits_of(fabs(slope));
    if (bits > *(volatile i64*)own) atomicMax(own, bits);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < shared; i += blockDim.x)
    if (steepest[i]) atomicMax(slopes + i, steepest[i]);
}

// Groups each mixed tile by node, into rows, values and nodes, which are [trees, entries]; ends is [trees, tiles].
// A block takes a tile at a time and a thread an entry. In each pass, entries whose bit is clear close up in place,
// and the others wait in the block's `longest` spare entries. Rows that are not in the level drop out.
KERNEL __launch_bounds__(512, 2)
partition(Settings settings, const int* level, bool is_first, i64 bits, const int* __restrict__ homes, i64 tiles, const int2* mixed,
          const i64* spans, i64 entries, const int* column_rows, const VALUE* column_values, int* rows, VALUE* values, int* nodes,
          i64* ends, i64 longest, int* spare_rows, VALUE* spare_values, int* spare_nodes) {
  int first = level[0], width = level[1], t = threadIdx.x;
  spare_rows += blockIdx.x * longest, spare_values += blockIdx.x * longest, spare_nodes += blockIdx.x * longest;
  for (i64 job = blockIdx.x; job < settings.trees * tiles; job += gridDim.x) {
    int tree = job / tiles, cell = mixed[job % tiles].x;
    i64 begin = spans[2 * cell], own = tree * entries + begin;
    int size = (is_first ? spans[2 * cell + 1] : ends[job]) - begin;
    for (int bit = 0; bit < bits; bit++) {
      const int* from_rows = is_first && bit == 0 ? column_rows + begin : rows + own;
      const VALUE* from_values = is_first && bit == 0 ? column_values + begin : values + own;
      int kept = 0, moved = 0;
      for (int base = 0; base < size; base += STEPS * blockDim.x) {
        int row[STEPS], node[STEPS];
        VALUE value[STEPS];
#pragma unroll
        for (int j = 0, i = base + t; j < STEPS; j++, i += blockDim.x)
          row[j] = from_rows[min(i, size - 1)], value[j] = from_values[min(i, size - 1)];
#pragma unroll
        for (int j = 0, i = base + t; j < STEPS; j++, i += blockDim.x)
          node[j] = i >= size ? -1 : bit ? nodes[own + i] : homes[tree * settings.rows + row[j]];
#pragma unroll
        for (int j = 0; j < STEPS; j++) {  // one scan counts both sides, in 16 bits each
          int side = (node[j] - first) >> bit & 1, is_live = place_of(node[j], first, width) >= 0, total;
          int before = block_sum_before(is_live << 16 * side, total);
          i64 at = side ? moved + (before >> 16) : own + kept + (before & 0xffff);
          if (is_live) (side ? spare_rows : rows)[at] = row[j], (side ? spare_values : values)[at] = value[j], (side ? spare_nodes : nodes)[at] = node[j];
          kept += total & 0xffff, moved += total >> 16;
        }
      }
      __syncthreads();
      for (int i = t; i < moved; i += blockDim.x)
        rows[own + kept + i] = spare_rows[i], values[own + kept + i] = spare_values[i], nodes[own + kept + i] = spare_nodes[i];
      size = kept + moved;
      __syncthreads();
    }
    if (t == 0) ends[job] = begin + size;
  }
}

// The lanes that have this lane's key, where equal keys are side by side.
INLINE unsigned segment_of(int key) {
  int lane = threadIdx.x & 31;
  unsigned heads = __ballot_sync(ALL_LANES, __shfl_up_sync(ALL_LANES, key, 1) != key) | 1, later = heads & (~1u << lane);
  return (later ? (later & -later) - 1 : ALL_LANES) & (ALL_LANES << (31 - __clz(heads & (ALL_LANES >> (31 - lane)))));
}

// The sum over a lane and those it links back to through `before`, which is -1 at the start of a chain.
// Each step doubles the links' reach, so five steps scan every node at once, however many are interleaved.
INLINE longlong2 multiscan(longlong2 sum, int before) {
  while (__any_sync(ALL_LANES, before >= 0)) {
    i64 g = __shfl_sync(ALL_LANES, sum.x, before & 31), h = __shfl_sync(ALL_LANES, sum.y, before & 31);
    int further = __shfl_sync(ALL_LANES, before, before & 31);
    if (before >= 0) sum.x += g, sum.y += h, before = further;
  }
  return sum;
}

// A warp takes one mixed tile for one tree (the grid's y), a lane an entry, and owns that tile's trails.
// The sorted mode is given `ends` and the arrays of `partition`; the interleaved mode reads the columns as they are.
KERNEL __launch_bounds__(128, 6)
scan(Settings settings, Node* __restrict__ nodes, const int* level, i64 start, i64 count, const double* scales, const Feature* features,
     const float2* __restrict__ gradients, const int* __restrict__ homes, i64 tiles, const int2* mixed, const i64* spans, i64 entries,
     const int* __restrict__ rows, const VALUE* __restrict__ values, const int* __restrict__ grouped_homes, const i64* ends,
     const u8* __restrict__ marks, Trail* trails) {
  i64 tile = (i64)blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (tile >= tiles) return;
  int lane = threadIdx.x & 31, tree = blockIdx.y, cell = mixed[tile].x, first = level[0] + start;
  int width = most(least(count, level[1] - start), 0);
  nodes += first, marks += cell * count, trails += cell * count;
  bool is_open = false;
  for (int place = lane; place < width && !is_open; place += 32) is_open = marks[place] == exact::OPEN && nodes[place].tree == tree;
  if (!__any_sync(ALL_LANES, is_open)) return;

  i64 begin = spans[2 * cell], own = begin + (ends ? tree * entries : 0), least_h = gain::least_hessian(settings, scales[2 * tree + 1]);
  int size = (ends ? ends[tree * tiles + tile] : spans[2 * cell + 1]) - begin, sign = features[mixed[tile].y].monotone;
  double g_scale = scales[2 * tree], h_scale = scales[2 * tree + 1], g_unit = 1.0 / g_scale, h_unit = 1.0 / h_scale;
  rows += own, values += own, homes += tree * settings.rows, gradients += tree * settings.rows;
  for (int base = 0; base < size; base += 32 * STEPS) {
    int row[STEPS], places[STEPS];
    float2 pair[STEPS];
    VALUE value[STEPS];
#pragma unroll
    for (int j = 0, i = base + lane; j < STEPS; j++, i += 32) row[j] = __ldcs(rows + min(i, size - 1));
#pragma unroll
    for (int j = 0, i = base + lane; j < STEPS; j++, i += 32)
      places[j] = i >= size ? -1 : ends ? __ldcs(grouped_homes + own + i) : __ldcg(homes + row[j]);
#pragma unroll
    for (int j = 0; j < STEPS; j++) {
      places[j] = place_of(places[j], first, width);
      if (places[j] >= 0 && marks[places[j]] != exact::OPEN) places[j] = -1;
    }
#pragma unroll
    for (int j = 0, i = base + lane; j < STEPS; j++, i += 32) {
      pair[j] = places[j] >= 0 ? __ldcg(gradients + row[j]) : make_float2(0, 0);
      value[j] = places[j] >= 0 ? __ldcs(values + i) : 0;
    }
#pragma unroll
    for (int j = 0; j < STEPS; j++) {
      int place = places[j];
      if (!__any_sync(ALL_LANES, place >= 0)) continue;
      Trail& trail = trails[max(place, 0)];
      unsigned peers = ends ? segment_of(place) : __match_any_sync(ALL_LANES, place);
      int before = place >= 0 ? 31 - __clz(peers & ((1u << lane) - 1)) : -1, side = 0;
      longlong2 added = {quanta::gradient_quanta(pair[j].x, g_scale), quanta::hessian_quanta(pair[j].y, h_scale)};
      longlong2 through = multiscan(added, before), left = {0, 0};
      double last = __shfl_sync(ALL_LANES, value[j], before & 31), score = gain::NO_SCORE;
      if (place >= 0) {
        left = {trail.g + through.x - added.x, trail.h + through.y - added.y};
        if (before < 0) last = trail.last;
        for (int way = 0; last < value[j] && way < 1 + (trail.missing_h > 0); way++) {
          i64 g = left.x + (way ? trail.missing_g : 0), h = left.y + (way ? trail.missing_h : 0);
          double tried = exact::allowed_score(settings, BOUNDED, nodes[place], sign, g_unit, h_unit, least_h, g, h);
          if (tried > score && tried > trail.score) score = tried, side = way;
        }
      }
      __syncwarp();
      if (place >= 0 && peers >> lane == 1) trail.g = left.x + added.x, trail.h = left.y + added.y, trail.last = value[j];
      for (unsigned waiting = __ballot_sync(ALL_LANES, score > gain::NO_SCORE); waiting;) {  // a node's best, and first
        unsigned rivals = __shfl_sync(ALL_LANES, peers, __ffs(waiting) - 1) & waiting;
        double top = warp_max(rivals >> lane & 1 ? score : gain::NO_SCORE);
        if (lane == __ffs(__ballot_sync(ALL_LANES, score == top) & rivals) - 1)
          exact::note_split(trails, place, score, side, left.x, left.y, last, value[j]);
        waiting &= ~rivals;
      }
      __syncwarp();
    }
  }
}

// All threads of the block call it, and all get the result.
INLINE double block_max(double x) {
  __shared__ double tops[32];
  x = warp_max(x);
  __syncthreads();
  if ((threadIdx.x & 31) == 0) tops[threadIdx.x >> 5] = x;
  __syncthreads();
  return warp_max(tops[min(threadIdx.x & 31, blockDim.x / 32 - 1)]);
}

// A block a node. Its threads stride over the mixed tiles, and then over the entries of the two around a split between tiles.
KERNEL __launch_bounds__(512)
choose(Settings settings, Node* nodes, const int* level, i64 start, i64 count, const double* scales, const Feature* features,
       const double* edges, const int* __restrict__ homes, i64 tiles, const int2* __restrict__ mixed, const i64* spans,
       const int* __restrict__ rows, const VALUE* __restrict__ values, const double* floors, const u8* __restrict__ marks, const Trail* trails) {
  int place = blockIdx.x, index = level[0] + start + place, t = threadIdx.x, winner = 0;
  if (start + place >= level[1]) return;
  Node& node = nodes[index];
  double best = gain::NO_SCORE;
  for (int base = 0; base < tiles; base += 8 * blockDim.x) {
    u8 mark[8];
#pragma unroll
    for (int j = 0, tile = base + t; j < 8; j++, tile += blockDim.x) mark[j] = tile < tiles ? marks[mixed[tile].x * count + place] : exact::EMPTY;
#pragma unroll
    for (int j = 0, tile = base + t; j < 8; j++, tile += blockDim.x) {
      if (mark[j] != exact::OPEN) continue;
      const Trail& trail = trails[mixed[tile].x * count + place];
      if (trail.threshold == trail.threshold && trail.score > best) best = trail.score, winner = tile;
    }
  }
  double top = block_max(best);
  winner = -block_max(best == top ? -winner : -tiles);
  if (t == 0 && top > gain::NO_SCORE) {
    Split scratch;
    int2 tile = mixed[winner];
    exact::adopt(settings, scales, features, node, floors[place], trails[tile.x * count + place], tile.x, tile.y, &scratch);
  }
  __syncthreads();
  if (node.feature < 0 || features[node.feature].kind != records::NUMBER) return;
  const Feature feature = features[node.feature];
  double threshold = node.threshold;
  if (threshold != threshold) {
    int cell = feature.cell + node.bin, after = exact::next_cell(feature, node.bin, marks, count, place);
    auto extreme = [&](double sign, int cell) {
      return sign * block_max(exact::extreme(t, blockDim.x, sign, cell, spans, rows, values, homes, node.tree * settings.rows, index));
    };
    threshold = after < 0 ? elementary::INFINITY : exact::midway(extreme(1, cell), extreme(-1, after));
  }
  __syncthreads();
  if (t == 0) exact::set_threshold(node, feature, edges, threshold);
}
