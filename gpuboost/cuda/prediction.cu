// Walks the forest over raw values and adds leaves to margins[outputs, rows], in the trees' order, as the CPU does.
// Macros: CATEGORIES, SUBSETS, SPARSE (and ENTRY, its type), STAGED (the block's rows are copied to shared memory first),
// BY_ROW (there they lie row by row, else column by column), ROWS (a block's), SLICES (threads a row), RESIDENT,
// UNEVEN (most leaves are far above the deepest).
#include "forest.cuh"
#define AT_ONCE 4  // trees that a thread walks in step, to hide each other's loads

// Where the card can, the copy goes on in the background, so all of a block's are in flight together.
INLINE void start_copy(VALUE* shared, const Source& source, i64 row) {
#if __CUDA_ARCH__ >= 800
  if (source.storage == (sizeof(VALUE) == 4 ? records::FLOAT32 : records::FLOAT64)) {
    unsigned to = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" : : "r"(to), "l"(source.address + row * source.step), "n"(sizeof(VALUE)));
    return;
  }
#endif
  *shared = binning::value_at(source, row);
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
  __syncthreads();
}

// The block's threads are SLICES by ROWS, rows fastest. Slices take turns at the trees and leave their leaves in shared
// memory, where the first slice adds them up. trees[tree] is (first node, depth).
KERNEL __launch_bounds__(ROWS * SLICES, RESIDENT)
add_trees(i64 rows, i64 outputs, i64 rounds, const int2* __restrict__ trees, const Step* __restrict__ steps,
          const double* __restrict__ values, const i64* __restrict__ member_starts, const int* __restrict__ members,
          i64 columns, const Source* __restrict__ sources, const int* __restrict__ used, const i64* __restrict__ indptr,
          const int* __restrict__ indices, const ENTRY* __restrict__ entries, double absent, double* margins) {
  extern __shared__ __align__(16) double leaves[];  // [SLICES * AT_ONCE, ROWS] if there are several slices
  VALUE* tile = (VALUE*)(leaves + (SLICES > 1) * SLICES * AT_ONCE * ROWS);
  int own = threadIdx.x % ROWS, slice = threadIdx.x / ROWS;
  i64 first_row = (i64)blockIdx.x * ROWS, row = least(first_row + own, rows - 1);
  auto tile_at = [&](int row, int column) { return tile + (BY_ROW ? row * ((int)columns | 1) + column : column * ROWS + row); };
  bool has_missing = !STAGED || BY_ROW;
  if (STAGED) {  // a thread copies RUN rows of one column
    for (int task = threadIdx.x; task < (int)columns * (ROWS / RUN); task += ROWS * SLICES) {
      int column = task % (int)columns, at = task / (int)columns * RUN;
      const Source source = sources[column];
      if (BY_ROW) {
#pragma unroll
        for (int j = 0; j < RUN; j++) start_copy(tile_at(at + j, column), source, least(first_row + at + j, rows - 1));
      } else {
        Run run = *(Run*)tile_at(at, column) = read_run(source, first_row + at, rows);
#pragma unroll
        for (int j = 0; j < RUN; j++) has_missing |= run.values[j] != run.values[j];
      }
    }
    if (BY_ROW) finish_copies();
    else has_missing = __syncthreads_or(has_missing);
  }
  auto value_of = [&](int column) -> VALUE {
    if (STAGED) return *tile_at(own, column);
    if (!SPARSE) return binning::value_at(sources[column], row);
    i64 at = indptr[row] + binning::count_below(indices, indptr[row], indptr[row + 1] - indptr[row], used[column]);
    return at < indptr[row + 1] && indices[at] == used[column] ? entries[at] : absent;
  };

  for (int output = blockIdx.y; output < outputs; output += gridDim.y) {
    double margin = margins[output * rows + row];
    for (int base = 0; base < rounds; base += SLICES * AT_ONCE) {
      int first = base + slice * AT_ONCE, depth = 0;
      const Step* root[AT_ONCE];
      unsigned node[AT_ONCE];
#pragma unroll
      for (int j = 0; j < AT_ONCE; j++) {
        int2 tree = trees[min(first + j, (int)rounds - 1) * (int)outputs + output];
        root[j] = steps + tree.x, node[j] = 0, depth = first < rounds ? max(depth, tree.y) : 0;
      }
      auto walk = [&](bool with_missing) {
        for (int level = 0; level < depth; level++) {
          bool is_moving = !UNEVEN;
#pragma unroll
          for (int j = 0; j < AT_ONCE; j++) {
            Step step = root[j][node[j]];
            VALUE x = value_of(step.column());
            bool right = CATEGORIES && step.is_category() ? x == step.threshold : x > step.threshold;
            if (with_missing) right |= x != x && step.sends_missing_right();
            if (SUBSETS && step.is_category()) {
              const i64* own_members = member_starts + (root[j] - steps) + node[j];
              i64 at = own_members[0];
              right = members[at + binning::count_below(members, at, own_members[1] - at - 1, x)] == x;
            }
            node[j] = step.left() + right;
            is_moving |= step.is_split();
          }
          if (!is_moving) break;
        }
      };
      if (has_missing) walk(true);
      else walk(false);
#pragma unroll
      for (int j = 0; j < AT_ONCE; j++) {
        if (SLICES > 1) leaves[(slice * AT_ONCE + j) * ROWS + own] = values[root[j] - steps + node[j]];
        else if (first + j < rounds) margin += values[root[j] - steps + node[j]];
      }
      if (SLICES == 1) continue;
      __syncthreads();
      int count = slice ? 0 : least(SLICES * AT_ONCE, rounds - base);
#pragma unroll 8
      for (int j = 0; j < count; j++) margin += leaves[j * ROWS + own];
      __syncthreads();
    }
    if (slice == 0 && first_row + own < rows) margins[output * rows + row] = margin;
  }
}
