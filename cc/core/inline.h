#ifndef TPS_CORE_INLINE_H_
#define TPS_CORE_INLINE_H_

// Marks code that host and device share. It is always inlined: the linker would merge out-of-line
// copies compiled for different instruction sets, and an old CPU might get the AVX-512 one.
#ifdef __CUDACC__
#define TPS_INLINE __host__ __device__ __forceinline__
#elif defined(TPS_PLAIN_INLINE)  // for a test of one instruction set, which compiles far sooner
#define TPS_INLINE inline
#else
#define TPS_INLINE inline __attribute__((always_inline))
#endif

// For a loop over the fields of a state, which stay in registers only if it is unrolled.
#ifdef __CUDACC__
#define TPS_UNROLL
#else
#define TPS_UNROLL _Pragma("GCC unroll 8")
#endif

namespace tps {

template <class T>
TPS_INLINE constexpr T Least(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TPS_INLINE constexpr T Greatest(T a, T b) {
  return a > b ? a : b;
}

template <class T>
TPS_INLINE constexpr T CeilDivide(T a, T b) {
  return (a + b - 1) / b;
}

}  // namespace tps

#endif  // TPS_CORE_INLINE_H_
