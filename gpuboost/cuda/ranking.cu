// Query q's rows are members[starts[q] : starts[q + 1]], and `order` has them best score first.

// A thread a row, which counts the rows of its query that go before it.
KERNEL rank_rows(i64 rows, const int* queries, const i64* starts, const int* members, const double* scores, int* order) {
  i64 place = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= rows) return;
  int row = members[place], begin = starts[queries[row]], end = starts[queries[row] + 1], rank = 0;
  double score = scores[row];
#pragma unroll 4
  for (int other = begin; other < end; other++) {
    double rival = scores[members[other]];
    rank += rival > score || (rival == score && other < place);
  }
  order[begin + rank] = row;
}

// TEAM lanes a place, which take turns at its partners; each pair is worked out from both ends. Writes sums[rows, 2] and adds to
// pulls[queries]. A term is under 2^40, so 2^23 pairs a query cannot overflow.
KERNEL sum_pairs(i64 rows, const int* queries, const i64* starts, const int* order, i64 kind, i64 top,
                 const double* scores, const double* gains, const double* ideals, const double* discounts,
                 const double* hits, i64* sums, i64* pulls) {
  i64 place = ((i64)blockIdx.x * blockDim.x + threadIdx.x) / TEAM;
  bool is_real = place < rows;
  place = least(place, rows - 1);
  int lane = threadIdx.x % TEAM, row = order[place], query = queries[row];
  i64 begin = starts[query], end = starts[query + 1], g = 0, h = 0, total = 0;
  bool all_tied = scores[order[begin]] == scores[order[end - 1]];
  double gain = gains[row];
  for (int other = begin + lane, last = place - begin < top ? end : begin + top;; other += TEAM) {
    while (other < last && gains[order[other]] == gain) other += TEAM;  // lanes meet again at a pair that counts
    if (other >= last) break;
    double gap = gain - gains[order[other]], sign = gap > 0 ? 1.0 : -1.0;
    double change = ranking::swap_change(kind, begin, end, least(place, other), most(place, other),
                                         place < other ? gap : -gap, ideals[query], discounts, hits);
    Pair terms = ranking::pair_terms(change, sign * (scores[row] - scores[order[other]]), all_tied);
    g -= (i64)(sign * terms.first);
    h += (i64)terms.second;
    total += (i64)terms.first;
  }
  g = warp_sum(g, TEAM), h = warp_sum(h, TEAM), total = warp_sum(total, TEAM);
  if (lane == 0 && is_real) {
    sums[2 * (i64)row] = g, sums[2 * (i64)row + 1] = h;
    if (total) atomic_add(pulls, query, total);
  }
}
