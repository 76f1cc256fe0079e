#include "cpu/panel_kernel.h"

#include <algorithm>

#include "cpu/prefetch.h"

// Sums live in arrays of vectors, which the scalable instruction sets cannot declare.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/panel_kernel.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxact::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Six rows of sums, a row of the panel and one broadcast fill 15 of 16 or 29 of 32 registers.
constexpr int kMostVectors = HWY_MAX_BYTES >= 64 ? 4 : 2;

// The values of the next panel that each pass over this one prefetches.
constexpr int kPanelAhead = 256;

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types lose their attributes in std::array.
template <class T, int kVectors>
void add_rows(const PanelProduct<T>& product) {
  const hn::ScalableTag<T> tag;
  constexpr std::int64_t kLanes = hn::MaxLanes(tag);
  const std::int64_t panel_size = product.depth * kVectors * kLanes;
  const T* wanted = product.upcoming.data();
  const T* const wanted_end =
      wanted + std::min<std::int64_t>(panel_size, std::ssize(product.upcoming));
  for (int first = 0; first < product.pairs; first += kPanelRows) {
    const std::int64_t share = std::min<std::int64_t>(kPanelAhead, wanted_end - wanted);
    prefetch(wanted, share);
    wanted += share;
    const T* inputs[kPanelRows];
    hn::Vec<decltype(tag)> sums[kPanelRows][kVectors];
#pragma GCC unroll 6
    for (int row = 0; row < kPanelRows; ++row) {
      inputs[row] = product.inputs[first + row];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::Zero(tag);
    }
    const T* panel = product.panel;
    for (int inner = 0; inner < product.depth; ++inner, panel += kVectors * kLanes) {
      hn::Vec<decltype(tag)> weights[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(tag, panel + v * kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kPanelRows; ++row) {
        const auto input = hn::Set(tag, inputs[row][inner]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[row][v] = hn::MulAdd(input, weights[v], sums[row][v]);
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < kPanelRows; ++row) {
      T* const out = product.sums[first + row] + product.column;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(hn::Add(sums[row][v], hn::LoadU(tag, out + v * kLanes)), tag, out + v * kLanes);
      }
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <class T, int kVectors = kMostVectors>
void add_any_width(const PanelProduct<T>& product) {
  if constexpr (kVectors > 1) {
    if (product.columns < kVectors * static_cast<int>(hn::MaxLanes(hn::ScalableTag<T>()))) {
      return add_any_width<T, kVectors - 1>(product);
    }
  }
  add_rows<T, kVectors>(product);
}

void add_floats(const PanelProduct<float>& product) { add_any_width(product); }
void add_doubles(const PanelProduct<double>& product) { add_any_width(product); }

PanelShape shape_for(int element_bytes) {
  const auto vector = static_cast<int>(element_bytes == 8 ? hn::MaxLanes(hn::ScalableTag<double>())
                                                          : hn::MaxLanes(hn::ScalableTag<float>()));
  return {vector, vector * kMostVectors};
}

}  // namespace voxact::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxact::detail {

HWY_EXPORT(add_floats);
HWY_EXPORT(add_doubles);
HWY_EXPORT(shape_for);

PanelShape panel_shape(int element_bytes) { return HWY_DYNAMIC_DISPATCH(shape_for)(element_bytes); }
void add_product(const PanelProduct<float>& product) { HWY_DYNAMIC_DISPATCH(add_floats)(product); }
void add_product(const PanelProduct<double>& product) {
  HWY_DYNAMIC_DISPATCH(add_doubles)(product);
}

}  // namespace voxact::detail
#endif
