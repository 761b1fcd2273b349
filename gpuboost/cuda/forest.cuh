// What the prediction kernels share. Macros: VALUE and WORD (float and unsigned, or double and u64), COLUMN_BITS.
#define RUN 16

// `word` is (left child, column, is a category, missing goes right). A leaf has a NaN threshold and leads to itself.
struct __align__(2 * sizeof(VALUE)) Step {
  VALUE threshold;
  WORD word;
  INLINE unsigned left() const { return word >> (2 + COLUMN_BITS); }
  INLINE int column() const { return word >> 2 & ((WORD(1) << COLUMN_BITS) - 1); }
  INLINE bool is_category() const { return word & 2; }
  INLINE bool sends_missing_right() const { return word & 1; }
  INLINE bool is_split() const { return threshold == threshold; }
};

struct __align__(16) Run { VALUE values[RUN]; };

// RUN rows of one column, with all their loads in flight together. Past the end, the last row is repeated.
INLINE Run read_run(const Source source, i64 first, i64 rows) {
  Run run;
  if (source.storage == records::FLOAT32 && first + RUN <= rows) {
#pragma unroll
    for (int j = 0; j < RUN; j++) run.values[j] = __ldg((const float*)(source.address + (first + j) * source.step));
  } else {
#pragma unroll
    for (int j = 0; j < RUN; j++) run.values[j] = binning::value_at(source, least(first + j, rows - 1));
  }
  return run;
}
