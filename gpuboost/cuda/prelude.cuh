// What translated formulas stand on, and the warp and block operations that kernels share.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned char u8;
#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#define ALL_LANES 0xffffffffu

struct Pair { double first, second; };

// Numbers are read at full width, and records by reference.
template <class Record> INLINE Record& widen(Record& record) { return record; }
#define WIDEN(From, To) INLINE To widen(From& x) { return x; } INLINE To widen(const From& x) { return x; }
WIDEN(bool, bool) WIDEN(u8, i64) WIDEN(signed char, i64) WIDEN(short, i64) WIDEN(unsigned short, i64)
WIDEN(int, i64) WIDEN(unsigned, i64) WIDEN(i64, i64) WIDEN(u64, u64) WIDEN(float, double) WIDEN(double, double)

template <class A, class B> INLINE auto least(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <class A, class B> INLINE auto most(A a, B b) -> decltype(a + b) { return b > a ? b : a; }
INLINE double magnitude(double x) { return fabs(x); }
INLINE i64 magnitude(i64 x) { return x < 0 ? -x : x; }

INLINE i64 bits_of(double x) { return __double_as_longlong(x); }
INLINE double from_bits(i64 bits) { return __longlong_as_double(bits); }
INLINE i64 flag(bool condition) { return condition; }
INLINE i64 byte_at(i64 address) { return __ldg((const u8*)address); }
INLINE i64 int16_at(i64 address) { return __ldg((const short*)address); }
INLINE i64 int32_at(i64 address) { return __ldg((const int*)address); }
INLINE i64 int64_at(i64 address) { return __ldg((const i64*)address); }
INLINE double float32_at(i64 address) { return __ldg((const float*)address); }
INLINE double float64_at(i64 address) { return __ldg((const double*)address); }
INLINE void atomic_add(int* array, i64 index, i64 amount) { atomicAdd(array + index, (int)amount); }
INLINE void atomic_add(i64* array, i64 index, i64 amount) { atomicAdd((u64*)array + index, (u64)amount); }

// Keeps a pointer in registers. The compiler would rather work it out again for every row.
template <class T> INLINE T* held_pointer(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The same for a number, which only a shuffle hides well enough. The whole warp calls it.
template <class T> INLINE T held(T x) { return __shfl_sync(ALL_LANES, x, threadIdx.x & 31); }

// start + count * step, in one instruction where the compiler takes five.
INLINE const u8* stepped(const u8* start, int count, int step) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(start) : "r"(count), "r"(step));
  return start;
}

template <class T> INLINE T warp_sum(T x, int lanes = 32) {
  for (int distance = lanes / 2; distance; distance >>= 1) x += __shfl_xor_sync(ALL_LANES, x, distance);
  return x;
}

template <class T> INLINE T warp_max(T x) {
  for (int distance = 16; distance; distance >>= 1) x = most(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// The sum over this lane and those before it.
template <class T> INLINE T warp_running_sum(T x) {
  for (int distance = 1; distance < 32; distance <<= 1) {
    T before = __shfl_up_sync(ALL_LANES, x, distance);
    if ((threadIdx.x & 31) >= distance) x += before;
  }
  return x;
}

// The sum over the threads before this one. All threads of the block call it, and all get `total`.
template <class T> INLINE T block_sum_before(T x, T& total) {
  __shared__ T warp_totals[32];
  int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  T running = warp_running_sum(x);
  __syncthreads();
  if (lane == 31) warp_totals[warp] = running;
  __syncthreads();
  T own = lane < blockDim.x / 32 ? warp_totals[lane] : 0, warps = warp_running_sum(own);
  total = __shfl_sync(ALL_LANES, warps, 31);
  return running - x + __shfl_sync(ALL_LANES, warps - own, warp);
}
