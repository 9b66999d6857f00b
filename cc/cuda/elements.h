// How kernels read and write data, several columns at a time.

#ifndef TPS_CUDA_ELEMENTS_H_
#define TPS_CUDA_ELEMENTS_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cc/core/dtype.h"
#include "cc/core/monoids.h"
#include "cc/cuda/runtime.h"

namespace tps::cuda {

// Neighbouring columns, aligned so that they move in as few instructions as can be.
template <class T, int kColumns>
struct alignas(Least<size_t>(kColumns * sizeof(T), kLoadBytes)) Pack {
  T at[kColumns];
};

template <int kColumns, class T>
__device__ Pack<T, kColumns> LoadPack(const T* data) {
  return *reinterpret_cast<const Pack<T, kColumns>*>(data);
}

// nvcc splits some plain assignments of a pack into one store per column; the intrinsic it cannot.
template <int kColumns, class T>
__device__ void StorePack(T* data, const Pack<T, kColumns>& pack) {
  if constexpr (kColumns == 1) {
    *data = pack.at[0];
  } else {
    using Word = std::conditional_t<sizeof pack == sizeof(uint2), uint2, uint4>;
    Word words[sizeof pack / sizeof(Word)];
    memcpy(words, &pack, sizeof pack);
    Word* address = reinterpret_cast<Word*>(data);
#pragma unroll
    for (const Word& word : words) __stwb(address++, word);
  }
}

// Whether rows of this width, at all these addresses, divide into aligned packs.
template <class... Pointers>
bool DividesIntoPacks(int64_t width, int columns, Pointers... pointers) {
  return width % columns == 0 && ((reinterpret_cast<uintptr_t>(pointers) % kLoadBytes == 0) && ...);
}

template <class To, class From>
__device__ To Convert(From value) {
  if constexpr (std::is_same_v<From, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return __bfloat162float(__ushort_as_bfloat16(value.bits));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From, int kColumns>
__device__ Pack<To, kColumns> ConvertPack(const Pack<From, kColumns>& pack) {
  Pack<To, kColumns> converted;
#pragma unroll
  for (int column = 0; column < kColumns; ++column) {
    converted.at[column] = Convert<To>(pack.at[column]);
  }
  return converted;
}

template <class T>
__device__ T FromLowBits(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A NaN in every float type: the result for a bad index where nothing can raise.
inline constexpr uint64_t kSpoiledBits = ~uint64_t{0};

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, Float16>    ? DType::kFloat16
                           : std::is_same_v<T, BFloat16> ? DType::kBFloat16
                           : std::is_same_v<T, float>    ? DType::kFloat32
                           : std::is_same_v<T, int8_t>   ? DType::kInt8
                           : std::is_same_v<T, int16_t>  ? DType::kInt16
                           : std::is_same_v<T, int32_t>  ? DType::kInt32
                           : std::is_same_v<T, uint8_t>  ? DType::kUInt8
                           : std::is_same_v<T, uint16_t> ? DType::kUInt16
                                                         : DType::kUInt32;

// Data that is computed on as A, and stored as one of several types: the last, unless its dtype is
// that of another. That is a branch that all threads take together, and spares a kernel for each.
template <class A, class... Stored>
struct Elements {
  // All the loads share one branch, so that they are under way together.
  template <int kColumns, int kCount>
  __device__ void Load(const int64_t (&places)[kCount], Pack<A, kColumns> (&packs)[kCount]) const {
    Visit([&](auto* typed) {
      Pack<std::remove_pointer_t<decltype(typed)>, kColumns> loaded[kCount];
#pragma unroll
      for (int at = 0; at < kCount; ++at) loaded[at] = LoadPack<kColumns>(typed + places[at]);
#pragma unroll
      for (int at = 0; at < kCount; ++at) packs[at] = ConvertPack<A>(loaded[at]);
    });
  }

  template <int kColumns>
  __device__ Pack<A, kColumns> Load(int64_t at) const {
    Pack<A, kColumns> packs[1];
    Load({at}, packs);
    return packs[0];
  }

  template <int kColumns>
  __device__ void Store(int64_t at, const Pack<A, kColumns>& pack) const {
    Visit([&](auto* typed) {
      StorePack(typed + at, ConvertPack<std::remove_pointer_t<decltype(typed)>>(pack));
    });
  }

  __device__ A operator[](int64_t at) const { return Load<1>(at).at[0]; }

  template <class Visitor>
  __device__ void Visit(Visitor visit) const {
    VisitAs<Stored...>(visit);
  }

  template <class T, class... Others, class Visitor>
  __device__ void VisitAs(Visitor visit) const {
    if constexpr (sizeof...(Others) > 0) {
      static_assert(sizeof(T) < 8, "64-bit types come last");
      if (dtype != kDTypeOf<T>) return VisitAs<Others...>(visit);
    }
    visit(static_cast<T*>(const_cast<void*>(data)));
  }

  const void* data;
  DType dtype;
};

// The floats whose Real is A.
template <class A>
using Floats = std::conditional_t<std::is_same_v<A, float>,
                                  Elements<float, float, Float16, BFloat16>, Elements<A, A>>;

using AnyFloats = Elements<double, float, Float16, BFloat16, double>;

template <class A>
using AnyIntegers = Elements<A, int32_t, uint8_t, int8_t, int16_t, uint16_t, uint32_t, A>;

// The columns of A that a kernel takes at a time, if it can. Each width is another kernel to
// compile, so 64-bit numbers go without.
template <class A>
constexpr int kPackColumns = sizeof(A) == 4 ? kLoadBytes / sizeof(A) : 1;

// A monoid's states for neighbouring columns.
template <class M, int kColumns>
struct StatePack {
  static __device__ StatePack Identity() {
    StatePack pack;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) pack.at[column] = M::Identity();
    return pack;
  }

  // These states or the identity, without a branch.
  __device__ StatePack OnlyIf(bool keeps) const {
    StatePack pack = Identity();
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
#pragma unroll
      for (int field = 0; field < M::kFields; ++field) {
        const auto kept = at[column].at[field], dropped = pack.at[column].at[field];
        pack.at[column].at[field] = keeps ? kept : dropped;
      }
    }
    return pack;
  }

  // A pack lies in one head, so some fields are alike in all its columns. Reading only the first
  // lets the compiler keep one of each, and take one exponential or quotient for the pack.
  static __device__ bool Repeats(int column, int field) {
    return column > 0 && (M::kUniformFields >> field & 1);
  }

  __device__ typename M::State operator[](int column) const {
    typename M::State state;
#pragma unroll
    for (int field = 0; field < M::kFields; ++field) {
      state.at[field] = at[Repeats(column, field) ? 0 : column].at[field];
    }
    return state;
  }

  __device__ void Absorb(const StatePack& other) {
    const StatePack own = *this;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      at[column] = M::Combine(own[column], other[column]);
    }
  }

  typename M::State at[kColumns];
};

// An array of states, as one plane per field, so that neighbouring threads touch neighbouring
// addresses. The first plane is a plain array of A.
template <class A>
struct States {
  template <class M, int kColumns = 1>
  __device__ StatePack<M, kColumns> Load(int64_t at) const {
    StatePack<M, kColumns> states;
#pragma unroll
    for (int field = 0; field < M::kFields; ++field) {
      const auto pack = LoadPack<kColumns>(data + field * plane + at);
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        states.at[column].at[field] = pack.at[column];
      }
    }
    return states;
  }

  template <class M, int kColumns>
  __device__ void Store(int64_t at, const StatePack<M, kColumns>& states) const {
#pragma unroll
    for (int field = 0; field < M::kFields; ++field) {
      Pack<A, kColumns> pack;
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        pack.at[column] = states[column].at[field];
      }
      StorePack(data + field * plane + at, pack);
    }
  }

  A* data = nullptr;
  int64_t plane = 0;
};

template <class A>
States<A> AllocateStates(Device& device, int fields, int64_t rows, int64_t width) {
  const int64_t plane = CheckedProduct(rows, width);
  return {Allocate<A>(device, fields * plane), plane};
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_ELEMENTS_H_
