// Macros: RESIDENT (blocks a processor), SCORE (a formula), SUBSETS (whether any feature has subset splits), RESTRICTED (by sampling or
// interactions), SHORTS (the most bins of the features that are searched by a thread each, or 0 if there are none).
// Sums are int64 and under 2^62, by the choice of scales.
#define WARPS 8
#define TILE 256
#define PADDED(i) ((i) + ((i) >> 3))  // so that lanes which each read 8 cells in a row use different banks

INLINE longlong2 operator+(longlong2 a, longlong2 b) { return {a.x + b.x, a.y + b.y}; }
INLINE longlong2 operator-(longlong2 a, longlong2 b) { return {a.x - b.x, a.y - b.y}; }

INLINE double inverse(double power_of_two) { return from_bits((2046LL << 52) - bits_of(power_of_two)); }

INLINE longlong2 sum_cells(const longlong2* cells, int count) {
  longlong2 sum = {0, 0};
  for (int i = threadIdx.x & 31; i < count; i += 32) sum = sum + cells[i];
  return {warp_sum(sum.x), warp_sum(sum.y)};
}

// Calls visit(i, running sum) for the tile's cells that are not empty, and adds them all to `carry`.
template <class Visit> INLINE void scan(const longlong2* tile, int count, longlong2& carry, Visit visit) {
  int each = (count + 31) >> 5, begin = (threadIdx.x & 31) * each, end = min(begin + each, count);
  longlong2 own = {0, 0};
  for (int i = begin; i < end; i++) own = own + tile[PADDED(i)];
  longlong2 through = {warp_running_sum(own.x), warp_running_sum(own.y)}, sum = carry + through - own;
#pragma unroll 1
  for (int i = begin; i < end; i++) {
    longlong2 cell = tile[PADDED(i)];
    sum = sum + cell;
    if (cell.y > 0) visit(i, sum);
  }
  carry = carry + longlong2{__shfl_sync(ALL_LANES, through.x, 31), __shfl_sync(ALL_LANES, through.y, 31)};
}

// The warp lists the categories that stand out most in one direction. Lanes test 32 at once, and few need inserting.
INLINE int rank_members(const Settings& settings, const double* scales, longlong2 total, const longlong2* cells,
                        int bins, int direction, double* keys, int* codes) {
  double mean = total.x / scales[0] / (total.y / scales[1]);
  int count = 0, lane = threadIdx.x & 31;
  for (int first = 0; first < bins; first += 32) {
    longlong2 cell = first + lane < bins ? __ldcg(cells + first + lane) : longlong2{0, 0};
    double key = cell.y > 0 ? subsets::standing(settings, cell.x / scales[0], cell.y / scales[1], mean, direction) : 0;
    for (unsigned waiting = __ballot_sync(ALL_LANES, key > (count == settings.max_members ? keys[count - 1] : 0.0)); waiting; waiting &= waiting - 1) {
      int next = __ffs(waiting) - 1;
      if (lane == next) count = subsets::insert_member(settings, keys, codes, count, key, first + lane);
      __syncwarp();
      count = __shfl_sync(ALL_LANES, count, next);
    }
  }
  return count;
}

// The best of the block's candidates, in thread 0.
INLINE Split block_best(Split own) {
  __shared__ Split winners[WARPS];
  Split best = own;
  for (int distance = 16; distance; distance >>= 1) {
    double score = __shfl_xor_sync(ALL_LANES, best.score, distance);
    int feature = __shfl_xor_sync(ALL_LANES, best.feature, distance), choice = __shfl_xor_sync(ALL_LANES, best.choice, distance);
    if (gain::is_better(score, feature, choice, best)) best.score = score, best.feature = feature, best.choice = choice;
  }
  unsigned holders = __ballot_sync(ALL_LANES, own.feature == best.feature && own.choice == best.choice);
  if ((threadIdx.x & 31) == __ffs(holders) - 1) winners[threadIdx.x >> 5] = own;
  __syncthreads();
  Split top = winners[0];
#pragma unroll 1
  for (int warp = 1; threadIdx.x == 0 && warp < WARPS; warp++)
    if (gain::is_better(winners[warp].score, winners[warp].feature, winners[warp].choice, top)) top = winners[warp];
  return top;
}

// pool is [slots, cells]. A segment is (feature, first bin): a whole feature, or TILE cells of a one-hot one.
// The grid is nodes by `parts`, parts fastest. A warp takes one segment, and the warps after those take 32 of the `shorts`,
// which are numbers with few bins. A heavier sibling's warp subtracts first, and if `keep`, leaves the result in the
// parent's slot. The node's last block to finish picks among `candidates`.
KERNEL __launch_bounds__(32 * WARPS, RESIDENT)
search(Settings settings, const Feature* __restrict__ features, const int2* __restrict__ segments, i64 segment_count,
       const int* __restrict__ shorts, i64 short_count, i64 parts, const i64* groups, Node* nodes, const Rule* rules, const int* level, const i64* round,
       i64 depth, i64 start, i64 base, bool paired, bool keep, const double* scales, const double* noise, longlong2* pool,
       Split* candidates, int* finished, int* members) {
  __shared__ longlong2 tiles[WARPS][PADDED(TILE)];
  __shared__ double all_keys[WARPS][SUBSETS ? records::MAX_MEMBERS : 1];
  __shared__ int all_codes[WARPS][SUBSETS ? records::MAX_MEMBERS : 1];
  __shared__ bool is_last;
  int place = blockIdx.x / (int)parts, part = blockIdx.x % (int)parts, warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
  int task = part * WARPS + warp, short_task = 32 * (task - (int)segment_count) + lane;
  bool has_segment = task < segment_count, has_short = SHORTS && !has_segment && short_task < short_count;
  int2 segment = has_segment ? segments[task] : int2{has_short ? shorts[short_task] : 0, 0};
  const Feature feature = features[segment.x];
  if (start + place >= level[1]) return;
  int index = level[0] + start + place, light_slot = base + (place >> paired);
  Node& node = nodes[index];
  int parent = node.parent, tree = node.tree;
  bool is_heavy = paired && index != nodes::lighter_child(rules, parent);
  int slot = is_heavy ? nodes[parent].slot : light_slot;
  longlong2 *histogram = pool + slot * settings.cells, *tile = tiles[warp], total = {node.g, node.h};
  if (parent < 0) total = sum_cells(histogram + features[settings.anchor].cell, features[settings.anchor].bins + 1);
  const double* own_scales = scales + 2 * tree;
  double g_unit = inverse(own_scales[0]), h_unit = inverse(own_scales[1]);
  i64 least_h = gain::least_hessian(settings, own_scales[1]);
  const Split none = {gain::NO_SCORE, 0, 0, -1, 0};
  Split best = none;

  int bins = feature.bins;
  longlong2* cells = histogram + feature.cell + segment.y;
  const longlong2* light = pool + light_slot * settings.cells + feature.cell + segment.y;
  auto is_allowed = [&] {
    return !RESTRICTED || (gain::is_drawn(settings, *round, tree, depth, node.path, segment.x) && gain::may_interact(settings, nodes, index, segment.x, groups));
  };
  auto consider = [&](longlong2 left, int choice, double charge) {
    longlong2 right = total - left;
    if (left.y < least_h || right.y < least_h) return;
    double score = SCORE(settings, node, feature.monotone, left.x * g_unit, left.y * h_unit, right.x * g_unit, right.y * h_unit) - charge;
    if (score > best.score || (SUBSETS && gain::is_better(score, segment.x, choice, best))) best = Split{score, left.x, left.y, segment.x, choice};
  };
  auto consider_bin = [&](int bin, longlong2 left, longlong2 missing) {
    consider(left, 2 * bin, 0);
    if (missing.y > 0) consider(left + missing, 2 * bin + 1, 0);
  };

  if (has_short && total.y >= 2 * least_h) {
    auto cell_at = [&](int i) { return is_heavy ? cells[i] - light[i] : cells[i]; };
    longlong2 missing = cell_at(bins), rest = total - missing, left = {0, 0};  // `rest` belongs to the bin that is not stored
#pragma unroll 6
    for (int i = 0; i < SHORTS; i++)
      if (i < bins) rest = rest - cell_at(i);
    if (feature.implicit == bins) missing = missing + rest;
    for (int i = is_allowed() ? 0 : bins; i < bins; i++) {
      longlong2 cell = i == feature.implicit ? cell_at(i) + rest : cell_at(i);
      left = left + cell;
      if (cell.y > 0) consider_bin(i, left, missing);
    }
    for (int first = 0; is_heavy && keep && first <= bins; first += 4) {
      longlong2 own[4];
#pragma unroll
      for (int j = 0; j < 4; j++) own[j] = cell_at(min(first + j, bins));
#pragma unroll
      for (int j = 0; j < 4; j++)
        if (first + j <= bins) cells[first + j] = own[j];
    }
  } else if (has_segment && total.y >= 2 * least_h) {
    int count = feature.kind == records::ONE_HOT ? min(TILE, bins + 1 - segment.y) : bins + 1;
    bool is_kept = is_heavy && (keep || count > TILE || feature.lane < 0 || SUBSETS);
    for (int first = lane; first < count; first += 128) {
      longlong2 own[4];
#pragma unroll
      for (int j = 0, i = first; j < 4; j++, i += 32)
        if (i < count) own[j] = is_heavy ? cells[i] - light[i] : cells[i];
#pragma unroll
      for (int j = 0, i = first; j < 4; j++, i += 32) {
        if (i < min(count, TILE)) tile[PADDED(i)] = own[j];
        if (i < count && is_kept) cells[i] = own[j];
      }
    }
    __syncwarp();

    if (!is_allowed()) {
    } else if (feature.kind == records::NUMBER) {
      longlong2 rest = {0, 0}, carry = {0, 0};
      if (feature.lane < 0) rest = total - sum_cells(cells, count);
      longlong2 missing = count > TILE ? cells[bins] : tile[PADDED(bins)];
      if (feature.implicit == bins) missing = missing + rest;
      for (int first = 0; first < bins; first += TILE) {
        int size = min(TILE, bins - first);
        if (feature.lane < 0) {
          __syncwarp();
          for (int i = lane; i < size; i += 32) tile[PADDED(i)] = first + i == feature.implicit ? cells[first + i] + rest : cells[first + i];
          __syncwarp();
        }
        scan(tile, size, carry, [&](int i, longlong2 left) { consider_bin(first + i, left, missing); });
      }
    } else if (feature.kind == records::ONE_HOT) {
      for (int i = lane; i < min(count, bins - segment.y); i += 32) consider(total - tile[PADDED(i)], 2 * (segment.y + i), 0);
    } else if (SUBSETS) {
      for (int direction = 0; direction < 2; direction++) {
        int size = rank_members(settings, own_scales, total, cells, bins, direction, all_keys[warp], all_codes[warp]);
        for (int i = lane; i < size; i += 32) tile[PADDED(i)] = cells[all_codes[warp][i]];
        __syncwarp();
        longlong2 carry = {0, 0};
        scan(tile, size, carry, [&](int i, longlong2 right) {
          consider(total - right, 2 * (i + 1) + direction, subsets::member_charge(settings, noise[tree], i + 1));
        });
        __syncwarp();
      }
    }
  }

  if (SUBSETS) __threadfence();  // the last block reads the winning feature's cells
  best = block_best(best);
  if (parts > 1) {
    if (threadIdx.x == 0) {
      candidates[blockIdx.x] = best;
      __threadfence();
      is_last = atomicAdd(finished + place, 1) == parts - 1;
    }
    __syncthreads();
    if (!is_last) return;
    best = none;
    for (int i = threadIdx.x; i < parts; i += 32 * WARPS) {
      const volatile Split& other = candidates[place * parts + i];
      Split copy = {other.score, other.left_g, other.left_h, other.feature, other.choice};
      if (gain::is_better(copy.score, copy.feature, copy.choice, best)) best = copy;
    }
    best = block_best(best);
  }
  if (threadIdx.x == 0) {
    Node settled = node;  // in registers, so that no step waits for the store before it
    finished[place] = 0, settled.slot = slot;
    if (parent < 0) nodes::set_sums(settings, scales, settled, total.x, total.y);
    nodes::offer(settings, scales, features, settled, best);
    node = settled;
  }
  if (!SUBSETS || warp) return;
  __syncwarp();
  if (node.feature < 0 || node.size == 0) return;
  const Feature& chosen = features[node.feature];
  rank_members(settings, own_scales, total, histogram + chosen.cell, chosen.bins, node.bin, all_keys[0], all_codes[0]);
  if (lane == 0) subsets::sort_members(all_codes[0], node.size, members, (i64)index * records::MAX_MEMBERS);
}

// A left child's rows are listed from the front of its parent's run, and a right child's from the back.
INLINE void give_children(const Settings& settings, const double* scales, const Feature* features, Node* nodes, Rule* rules,
                          int2* cursors, int index, int left, int first_child) {
  cursors[left - first_child] = {nodes[index].begin, nodes[index].begin};
  cursors[left - first_child + 1] = {-nodes[index].end, -nodes[index].end};
  nodes::expand(settings, scales, features, nodes, rules, index, left);
}

// One block, with a thread a node of the level. Children are numbered in their parents' order, and made the current level.
// One block is slow to fill in a wide level, so unless `whole`, that is left to `expand_numbered`.
KERNEL __launch_bounds__(512) expand(Settings settings, const double* __restrict__ scales, const Feature* __restrict__ features,
                                     Node* __restrict__ nodes, Rule* __restrict__ rules, int* level, int2* __restrict__ cursors, bool whole) {
  int first = level[0], end = first + level[1], next = end;
  for (int base = first; base < end; base += blockDim.x) {
    int index = base + threadIdx.x, is_split = index < end && nodes[index].feature >= 0, splits;
    int left = next + 2 * block_sum_before(is_split, splits);
    next += 2 * splits;
    if (is_split && whole) give_children(settings, scales, features, nodes, rules, cursors, index, left, end);
    else if (is_split) nodes[index].left = left;
  }
  if (threadIdx.x == 0 && end > first) nodes[next].tree = records::END, level[0] = end, level[1] = next - end, level[2] = first;
}

// A thread a node of the level before.
KERNEL expand_numbered(Settings settings, const double* __restrict__ scales, const Feature* __restrict__ features,
                       Node* __restrict__ nodes, Rule* __restrict__ rules, const int* level, int2* __restrict__ cursors) {
  int index = level[2] + blockIdx.x * blockDim.x + threadIdx.x;
  if (index < level[0] && nodes[index].left) give_children(settings, scales, features, nodes, rules, cursors, index, nodes[index].left, level[0]);
}
