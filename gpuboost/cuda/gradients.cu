// Macros: GRADIENT (a formula), SOFTMAX, LABEL and PLACE (types), WEIGHTED, DRAWN (whether rows are subsampled).
#define ROWS 4
#define SHARED_TREES 128

// inputs is [outputs, rows], and gradients and places are [trees, rows]; peaks is [trees, 2], the bits of the largest
// magnitudes. A round's first turn leaves each row's softmax divisor, as (top, total), in `divisors` for the other turns.
// A thread takes ROWS rows, a block apart, through every tree. A row starts at its root, or nowhere if not drawn.
KERNEL __launch_bounds__(256) differentiate(Settings settings, i64 label_step, const double* __restrict__ inputs,
                                            const LABEL* __restrict__ labels, const double* __restrict__ weights,
                                            const double* parameters, const i64* numbers, const i64* round, double2* divisors,
                                            float2* __restrict__ gradients, PLACE* __restrict__ places, int* peaks) {
  __shared__ int block_peaks[2 * SHARED_TREES];
  block_peaks[threadIdx.x] = 0;
  __syncthreads();
  i64 rows = settings.rows, row[ROWS];
  double top[ROWS], total[ROWS];
  bool drawn[ROWS], is_first = settings.first_output == 0;
#pragma unroll
  for (int j = 0; j < ROWS; j++) {  // past the end, threads repeat the last row
    row[j] = least(((i64)blockIdx.x * ROWS + j) * blockDim.x + threadIdx.x, rows - 1);
    drawn[j] = !DRAWN || hashing::is_sampled(hashing::round_key(settings.seed, *round - !is_first), numbers[row[j]], settings.subsample);
    if (SOFTMAX && is_first) top[j] = outputs::largest_margin(row[j], rows, settings.outputs, inputs), total[j] = 0;
    else if (SOFTMAX) top[j] = divisors[row[j]].x, total[j] = divisors[row[j]].y;
  }
  if (SOFTMAX && is_first) {
    for (int output = 0; output < settings.outputs; output++)
#pragma unroll
      for (int j = 0; j < ROWS; j++) total[j] += elementary::exp(inputs[output * rows + row[j]] - top[j]);
#pragma unroll
    for (int j = 0; j < ROWS; j++)
      if (settings.trees < settings.outputs) divisors[row[j]] = {top[j], total[j]};
  }
  for (int tree = 0, output = settings.first_output; tree < settings.trees; tree++, output++) {
    double input[ROWS], label[ROWS], weight[ROWS];
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
      input[j] = inputs[output * rows + row[j]], label[j] = labels[output * label_step + row[j]];
      weight[j] = WEIGHTED ? weights[row[j]] : 1.0;
    }
    int g_peak = 0, h_peak = 0;
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
      if (SOFTMAX) input[j] = elementary::exp(input[j] - top[j]) / total[j], label[j] = label[j] == output;
      Pair pair = GRADIENT(input[j], label[j], parameters[output]);
      pair = quanta::weighted_pair(pair.first, pair.second, weight[j]);
      float2 rounded = make_float2(pair.first, pair.second);
      gradients[tree * rows + row[j]] = rounded;
      places[tree * rows + row[j]] = drawn[j] ? tree : -1;
      g_peak = max(g_peak, __float_as_int(rounded.x) & 0x7fffffff), h_peak = max(h_peak, __float_as_int(rounded.y));
    }
    g_peak = warp_max(g_peak), h_peak = warp_max(h_peak);
    int lane = threadIdx.x & 31;
    if (lane < 2) atomicMax((tree < SHARED_TREES ? block_peaks : peaks) + 2 * tree + lane, lane ? h_peak : g_peak);
  }
  __syncthreads();
  if (block_peaks[threadIdx.x]) atomicMax(peaks + threadIdx.x, block_peaks[threadIdx.x]);
}

// A block a tree and a thread a sampled row. Writes tally[trees, TALLY] and clears the peaks.
// A row adds at most 2^16 to a 32-bit count, and at most 2^10 rows are sampled.
KERNEL tally_sample(Settings settings, const float2* gradients, const i64* sampled, i64 count, int* peaks, i64* tally) {
  __shared__ int counts[quanta::TALLY];
  int tree = blockIdx.x, t = threadIdx.x;
  for (int i = t; i < quanta::TALLY; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  if (t < 2) counts[t * quanta::TALLY / 2 + quanta::PEAK + (peaks[2 * tree + t] >> 23)] = 1, peaks[2 * tree + t] = 0;
  for (int i = t; i < count; i += blockDim.x) {
    float2 pair = gradients[tree * settings.rows + sampled[i]];
    quanta::tally_row(counts, 0, pair.x, pair.y);
  }
  __syncthreads();
  for (int i = t; i < quanta::TALLY; i += blockDim.x) tally[(i64)tree * quanta::TALLY + i] = counts[i];
}

// A block a tree; a thread for each exponent of the gradients, then of the hessians.
KERNEL plant(Settings settings, bool with_noise, const i64* tally, double* scales, double* noise, Node* nodes,
             Rule* rules, int* level, i64* round, int* cursors) {
  __shared__ i64 gradient_total;
  __shared__ int found[2][3];  // peak, high and low
  int tree = blockIdx.x, part = threadIdx.x / quanta::EXPONENTS, exponent = threadIdx.x % quanta::EXPONENTS;
  const i64* own = tally + (i64)tree * quanta::TALLY + part * quanta::TALLY / 2 + exponent;
  bool is_peak = own[quanta::PEAK];
  i64 total, below = block_sum_before(own[quanta::SAY], total);
  if (exponent < 3) found[part][exponent] = 0;
  if (threadIdx.x == quanta::EXPONENTS) gradient_total = below;
  __syncthreads();
  below -= part * gradient_total, total = part ? total - gradient_total : gradient_total;
  if (is_peak) atomicMax(&found[part][0], exponent);
  if (total ? 100 * below < quanta::HIGH_PERCENT * total : is_peak) atomicMax(&found[part][1], exponent);
  if (total ? 100 * below < quanta::LOW_PERCENT * total : is_peak) atomicMax(&found[part][2], exponent);
  __syncthreads();
  if (exponent == 0) scales[2 * tree + part] = quanta::choose_scale(settings, found[part][0], found[part][1], found[part][2]);
  if (threadIdx.x != 32) return;
  if (with_noise) noise[tree] = quanta::noise_of(tally, (i64)tree * quanta::TALLY);
  nodes::plant(nodes, rules, tree);
  if (tree == 0) level[0] = level[2] = cursors[0] = 0, level[1] = settings.trees, *round += settings.first_output == 0;
}

// Lists the drawn rows, which all trees share, in any order, and counts them in cursors[0].
// A thread takes 8 rows, a block apart.
KERNEL list_drawn(i64 rows, const PLACE* places, int* list, int* cursors) {
  __shared__ int start;
  i64 first = (i64)blockIdx.x * 8 * blockDim.x + threadIdx.x;
  int drawn = 0, total, lane = threadIdx.x & 31;
#pragma unroll
  for (int j = 0; j < 8; j++) drawn |= (first + j * blockDim.x < rows && places[first + j * blockDim.x] == 0) << j;
  int at = __shfl_sync(ALL_LANES, block_sum_before(__popc(drawn), total), 0);
  if (threadIdx.x == 0) start = atomicAdd(cursors, total);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < 8; j++) {  // neighbours stay together, so that their reads coalesce
    unsigned votes = __ballot_sync(ALL_LANES, drawn >> j & 1);
    if (drawn >> j & 1) list[start + at + __popc(votes & ((1u << lane) - 1))] = first + j * blockDim.x;
    at += __popc(votes);
  }
}
