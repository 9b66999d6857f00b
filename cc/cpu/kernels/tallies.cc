// Rows by unsorted ids, straight to and from their groups, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// So many columns, in the first lanes of a vector. A state is read and written in the same exact
// parts each time, so that a load can take its value from a store that is still on its way.
template <class Accumulator, int kCount>
struct Columns {
  using V = Vector<Accumulator, Greatest<int>(kCount, kShortVectorBytes / sizeof(Accumulator))>;

  template <class T>
  static TPS_INLINE V Read(const T* from) {
    if constexpr (kCount == kLanes<V>) return Load<V>(from);
    if constexpr (kCount == 2) return V{Accumulator(from[0]), Accumulator(from[1])};
    return V{Accumulator(from[0])};
  }

  template <class T>
  static TPS_INLINE void Write(V value, T* to) {
    if constexpr (kCount == kLanes<V>) return Store(value, to);
    to[0] = value[0];
    if constexpr (kCount == 2) to[1] = value[1];
  }

  template <int kFields>
  static TPS_INLINE Fields<V, kFields> ReadState(const Accumulator* from, int64_t width) {
    Fields<V, kFields> state;
#pragma GCC unroll 2
    for (int field = 0; field < kFields; ++field) state.at[field] = Read(from + field * width);
    return state;
  }

  template <int kFields>
  static TPS_INLINE void WriteState(Fields<V, kFields> state, Accumulator* to, int64_t width) {
#pragma GCC unroll 2
    for (int field = 0; field < kFields; ++field) Write(state.at[field], to + field * width);
  }
};

template <class V>
TPS_INLINE Row<V> RowOf(V value) {
  return {value, V{}, V{}};
}

template <class Accumulator, int kCount, class Body>
TPS_INLINE void ForRestOfRow(int64_t row, int64_t width, Body body) {
  if (width & kCount) body(Columns<Accumulator, kCount>{}, row, width & -2 * kCount);
  if constexpr (kCount > 1) ForRestOfRow<Accumulator, kCount / 2>(row, width, body);
}

// Calls body(Columns, row, column) for all of `rows` rows: whole vectors first, then halves, ...
template <class Accumulator, class Body>
TPS_INLINE void ForAllColumns(int64_t rows, int64_t width, Body body) {
  constexpr int kCount = kVectorBytes / sizeof(Accumulator);
  for (int64_t row = 0; width >= kCount && row < rows; ++row) {
    for (int64_t at = 0; at + kCount <= width; at += kCount)
      body(Columns<Accumulator, kCount>{}, row, at);
  }
  if (width % kCount == 0) return;
#pragma GCC unroll 2
  for (int64_t row = 0; row < rows; ++row) ForRestOfRow<Accumulator, kCount / 2>(row, width, body);
}

template <template <class> class Over, class T, class Accumulator, bool kBackward>
class Tally {
 public:
  static TPS_INLINE TallyKernels Describe() {
    TallyKernels kernels = {kFields * sizeof(Accumulator), Clear, Add, Merge};
    if constexpr (kBackward) {
      kernels.seed = Seed;
      kernels.gradient = Gradient;
    } else {
      kernels.finish = Finish;
      kernels.reads_count = Over<Accumulator>::kReadsCount;
    }
    return kernels;
  }

 private:
  template <class P>
  using On = Over<typename P::V>;
  template <class P>
  using Monoid = typename std::conditional_t<kBackward, Tag<typename On<P>::Summary>,
                                             Tag<typename On<P>::Forward>>::Type;
  static constexpr int kFields = Monoid<Columns<Accumulator, 1>>::kFields;

  template <class Void>
  static TPS_INLINE auto StateOf(Void* states, int64_t group, int64_t width, int64_t column) {
    using Element = std::conditional_t<std::is_const_v<Void>, const Accumulator, Accumulator>;
    return static_cast<Element*>(states) + group * (kFields * width) + column;
  }

  // The same columns as at `own`, in the group of a later row.
  static TPS_INLINE void PrefetchState(const Accumulator* own, Owners owners, int64_t row,
                                       int64_t width) {
    const int64_t groups = owners.groups[row + kOwnersAhead] - owners.groups[row];
#pragma GCC unroll 2
    for (int field = 0; field < kFields; ++field) {
      Prefetch(own, (groups * kFields + field) * width * sizeof(Accumulator));
    }
  }

  static void Clear(void* states, int64_t groups, int64_t width) {
    const auto identity =
        Monoid<Columns<Accumulator, kVectorBytes / sizeof(Accumulator)>>::Identity();
    if constexpr (kFields == 1) width *= groups, groups = 1;
    for (int64_t row = 0; row < groups * kFields; ++row) {
      for (int64_t at = 0; at < width; at += sizeof identity.at[0] / sizeof(Accumulator)) {
        Store(identity.at[row % kFields], static_cast<Accumulator*>(states) + row * width + at);
      }
    }
  }

  // Narrow rows have a copy of the loop for each width, with no multiplications or branches.
  static void Add(const void* x, int64_t first, Owners owners, int64_t width, void* states,
                  bool fetches) {
    if (width == 1 && !fetches) return AddRows(x, first, owners, 1, states, false);
    AddOfWidth<8>(x, first, owners, width, states);
  }

  template <int kWidth>
  static TPS_INLINE void AddOfWidth(const void* x, int64_t first, Owners owners, int64_t width,
                                    void* states) {
    if constexpr (kWidth == 0) {
      AddRows(x, first, owners, width, states, true);
    } else if (width == kWidth) {
      AddRows(x, first, owners, kWidth, states, true);
    } else {
      AddOfWidth<kWidth - 1>(x, first, owners, width, states);
    }
  }

  static TPS_INLINE void AddRows(const void* x, int64_t first, Owners owners, int64_t width,
                                 void* states, bool fetches) {
    ForAllColumns<Accumulator>(
        owners.count, width,
        [=](auto columns, int64_t row, int64_t column) __attribute__((always_inline)) {
          using P = decltype(columns);
          const T* from = static_cast<const T*>(x) + (first + row) * width + column;
          Accumulator* own = StateOf(states, owners.groups[row], width, column);
          if (fetches && (column == 0 || sizeof(typename P::V) == kVectorBytes)) {
            if (width > 1) Prefetch(from, kBytesAhead);
            PrefetchState(own, owners, row, width);
          }
          const auto next = Monoid<P>::Lift(RowOf(P::Read(from)));
          P::WriteState(Monoid<P>::Combine(P::template ReadState<kFields>(own, width), next), own,
                        width);
        });
  }

  static void Merge(const void* from, int64_t groups, int64_t width, void* into) {
    if constexpr (kFields == 1) width *= groups, groups = 1;
    ForAllColumns<Accumulator>(
        groups, width,
        [=](auto columns, int64_t group, int64_t column) __attribute__((always_inline)) {
          using P = decltype(columns);
          Accumulator* own = StateOf(into, group, width, column);
          const auto other =
              P::template ReadState<kFields>(StateOf(from, group, width, column), width);
          P::WriteState(Monoid<P>::Combine(P::template ReadState<kFields>(own, width), other), own,
                        width);
        });
  }

  static bool Finish(const void* states, const int64_t* counts, Span groups, int64_t width,
                     void* out) {
    using Scalar = Over<Accumulator>;
    bool may_be_empty = false;
    for (int64_t group = groups.start; group < groups.end; ++group) {
      const Accumulator* own = StateOf(states, group, width, 0);
      const Accumulator count = Scalar::kReadsCount ? Greatest<int64_t>(counts[group], 1) : 1;
      may_be_empty |= own[0] == Scalar::Forward::Identity().at[0];
      for (int64_t column = 0; column < width; ++column) {
        static_cast<T*>(out)[group * width + column] = Scalar::Finish({own[column]}, {count, 0});
      }
    }
    return may_be_empty;
  }

  static void Seed(void* states, const void* upstream, Span groups, int64_t width) {
    ForAllColumns<Accumulator>(
        groups.size(), width,
        [=](auto columns, int64_t at, int64_t column) __attribute__((always_inline)) {
          using P = decltype(columns);
          const int64_t group = groups.start + at;
          Accumulator* own = StateOf(states, group, width, column);
          const auto given = P::Read(static_cast<const T*>(upstream) + group * width + column);
          P::WriteState(
              On<P>::Seed(P::template ReadState<kFields>(own, width), given, typename P::V{}), own,
              width);
        });
  }

  static void Gradient(const void* x, int64_t first, Owners owners, int64_t width,
                       const void* messages, void* out) {
    ForAllColumns<Accumulator>(
        owners.count, width,
        [=](auto columns, int64_t row, int64_t column) __attribute__((always_inline)) {
          using P = decltype(columns);
          const T* from = static_cast<const T*>(x) + (first + row) * width + column;
          const Accumulator* own = StateOf(messages, owners.groups[row], width, column);
          if (column == 0 || sizeof(typename P::V) == kVectorBytes) {
            Prefetch(from, kBytesAhead);
            PrefetchState(own, owners, row, width);
          }
          P::Write(
              On<P>::Gradient(P::template ReadState<kFields>(own, width), RowOf(P::Read(from))),
              static_cast<T*>(out) + (first + row) * width + column);
        });
  }
};

template <template <class> class Over, class T>
TPS_INLINE void DescribeExtreme(Kernels& kernels) {
  kernels.tally = Tally<Over, T, T, false>::Describe();
  if constexpr (kIsFloat<T>) kernels.tally_backward = Tally<Over, T, T, true>::Describe();
}

}  // namespace

namespace TPS_TARGET {

// In float64, a sum of floats is accurate enough in any order and at any length.
void AddTallies(Reduction reduction, DType dtype, bool weighted, Kernels& kernels) {
  VisitDType(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (std::is_signed_v<T> && sizeof(T) >= 4) {
      VisitRecipe<T>(reduction, weighted, [&](auto recipe) {
        using Wide = std::conditional_t<kIsFloat<T>, double, int64_t>;
        using Wrapping = std::conditional_t<kIsFloat<T>, double, uint64_t>;
        using On = typename decltype(recipe)::template On<T>;
        if constexpr (std::is_same_v<On, Min<T>>) DescribeExtreme<Min, T>(kernels);
        if constexpr (std::is_same_v<On, Max<T>>) DescribeExtreme<Max, T>(kernels);
        if constexpr (std::is_same_v<On, Sum<T>>)
          kernels.tally = Tally<Sum, T, Wrapping, false>::Describe();
        if constexpr (std::is_same_v<On, Mean<T>>)
          kernels.tally = Tally<Mean, T, Wide, false>::Describe();
        if constexpr (std::is_same_v<On, Sum<float>>)
          kernels.short_tally = Tally<Sum, float, float, false>::Describe();
        if constexpr (std::is_same_v<On, Mean<float>>)
          kernels.short_tally = Tally<Mean, float, float, false>::Describe();
      });
    }
  });
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
