#include <algorithm>
#include <cstdlib>

#include "core/checks.h"
#include "ops/cast_steps.h"
#include "ops/training.h"

namespace voxact::detail {
namespace {

/// From the coarsest to the finest. An axis that is broadcast counts as coarse.
std::vector<int> axes_in_order(const ConstTensorView& view) {
  const auto coarseness = [&](int axis) {
    return view.strides[axis] == 0 ? INT64_MAX : std::abs(view.strides[axis]);
  };
  std::vector<int> order;
  for (int axis = 0; axis < view.rank; ++axis) {
    const auto finer = [&](int other) { return coarseness(other) < coarseness(axis); };
    order.insert(std::ranges::find_if(order, finer), axis);
  }
  return order;
}

CastEntry checked(const Cast& cast, const Checks& checks) {
  const auto& [from, to] = cast;
  const int rank = std::clamp(from.rank, 1, kMaxRank);
  checks.tensor("a tensor", from, rank, "of 1 to 3 axes");
  checks.tensor("its copy", to, rank, "of as many axes");
  checks.floating("a tensor", from);
  checks.floating("its copy", to);
  if (!std::equal(from.shape.begin(), from.shape.begin() + rank, to.shape.begin()))
    checks.fail("a tensor is ", shape_text(from), " but its copy is ", shape_text(to));
  checks.disjoint(to, "the tensor", from);

  const auto is_aligned = [](const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % kPackBytes == 0;
  };
  CastEntry entry{.from = {from.data, from.dtype, 1},
                  .to = {to.data, to.dtype, 1},
                  .axes = {},
                  .elements = 1,
                  .flat = is_aligned(from.data) && is_aligned(to.data)};
  entry.axes.fill({1, 0, 0});
  const std::vector<int> order = axes_in_order(to);
  for (int at = rank - 1; at >= 0; --at) {
    const CastEntry::Axis axis{to.shape[order[at]], from.strides[order[at]], to.strides[order[at]]};
    entry.axes[at] = axis;
    entry.flat &=
        axis.size == 1 || (axis.from_stride == entry.elements && axis.to_stride == entry.elements);
    entry.elements *= axis.size;
  }
  return entry;
}

}  // namespace

TensorView packed_like(const ConstTensorView& like, DType dtype) {
  TensorView view{nullptr, dtype, like.device, like.rank, like.shape};
  const std::vector<int> order = axes_in_order(like);
  std::int64_t stride = 1;
  for (int at = like.rank - 1; at >= 0; --at) {
    view.strides[order[at]] = stride;
    stride *= like.shape[order[at]];
  }
  return view;
}

void cast_tensors(std::span<const Cast> casts, Backend& backend) {
  const Checks checks("cast", backend.context().device);
  std::vector<CastEntry> entries;
  std::vector<std::int64_t> first_items;
  std::int64_t items = 0;
  for (const Cast& cast : casts) {
    entries.push_back(checked(cast, checks));
    first_items.push_back(items);
    items += ceil_div(entries.back().elements, CastRuns::kRun);
  }
  backend.run(CastRuns{backend.to_device(entries).data(), backend.to_device(first_items).data(),
                       static_cast<Row>(entries.size())},
              items);
}

}  // namespace voxact::detail
