// The engine's operations on LibTorch's tensors, with first-order gradients.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <functional>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "voxact/libtorch/tensors.h"

namespace voxact::libtorch {
namespace detail {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// An operation on features, and perhaps weights, as two closures that own its maps.
struct Operation : torch::CustomClassHolder {
  /// Also names what the gradient needs; autograd checks that those are not changed in place.
  std::function<torch::Tensor(variable_list& saved)> forward;
  /// The gradient of the features (0) or of the weights (1).
  std::function<torch::Tensor(int, const torch::Tensor& gradient, const variable_list& saved)>
      backward;
};

struct Apply : torch::autograd::Function<Apply> {
  static torch::Tensor forward(AutogradContext* context, const torch::Tensor& /*features*/,
                               const std::optional<torch::Tensor>& weights, Operation* operation) {
    variable_list saved;
    torch::Tensor out = operation->forward(saved);
    // It refers to the caller's tensors, and is not needed again.
    operation->forward = nullptr;
    context->save_for_backward(saved);
    context->saved_data["inputs"] = weights ? 2 : 1;
    context->saved_data["operation"] =
        c10::IValue::make_capsule(c10::make_intrusive<Operation>(std::move(*operation)));
    return out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (torch::GradMode::is_enabled())
      throw InvalidArgument("Voxact's LibTorch layers have no second-order gradient");
    const auto operation =
        c10::static_intrusive_pointer_cast<Operation>(context->saved_data["operation"].toCapsule());
    variable_list found(3);
    for (int input = 0; input < context->saved_data["inputs"].toInt(); ++input) {
      if (context->needs_input_grad(input))
        found[input] = operation->backward(input, gradients[0], context->get_saved_variables());
    }
    return found;
  }
};

inline torch::Tensor new_rows(const torch::Tensor& like, std::int64_t rows) {
  if (view_of(like).rank != 2) throw InvalidArgument("the features must be [rows, channels]");
  return like.new_empty({rows, like.size(1)});
}

/// `keep` is whatever must live as long as the gradient can be asked for.
template <class Map>
torch::Tensor pool_along(const Map& map, const torch::Tensor& features, std::int64_t rows,
                         Reduction reduction, std::vector<CoordinateMap> keep = {}) {
  const auto call = [reduction](const torch::Tensor& from, const torch::Tensor& to,
                                const variable_list& winners) {
    return Pooling{view_of(from), view_of(to), reduction,
                   winners.empty() ? std::nullopt : std::optional(view_of(winners[0]))};
  };
  Operation operation;
  operation.forward = [&](variable_list& saved) {
    torch::Tensor out = new_rows(features, rows);
    if (reduction == Reduction::kMax) saved = {torch::empty_like(out, torch::kInt32)};
    voxact::pool(map, call(features, out, saved), context_on(engine_device(features)));
    return out;
  };
  operation.backward = [=, inputs = features.size(0), kept = std::move(keep)](
                           int, const torch::Tensor& gradient, const variable_list& saved) {
    torch::Tensor out = new_rows(gradient, inputs);
    pool_gradient(map, call(gradient, out, saved), context_on(engine_device(gradient)));
    return out;
  };
  return Apply::apply(features, std::optional<torch::Tensor>(), &operation);
}

/// `build` is kernel_map or window_map.
template <class Build>
auto route(const Build& build, const SparseTensor& x, const KernelShape& shape,
           const std::optional<CoordinateMap>& onto) {
  const Context context = context_on(x.map.device());
  const SparseTensor y{{}, onto ? *onto : output_coordinates(x.map, shape, context)};
  // Counted first, so that the map is sized for the rows and not for their bound.
  static_cast<void>(y.rows());
  return std::pair{build(x.map, y.map, shape, context), y};
}

}  // namespace detail

/// Starts a cloud from `coordinates` [points, 1 + dimension], batch index first. `reduction`
/// (kSum, kMean or kMax) combines the features of the points in one voxel.
inline SparseTensor sparse_tensor(const torch::Tensor& features, const torch::Tensor& coordinates,
                                  Reduction reduction = Reduction::kMean) {
  const Context context = context_on(detail::engine_device(coordinates));
  const Voxels voxels = insert_coordinates(view_of(coordinates), 1, context);
  return {detail::pool_along(voxels.links(context), features, voxels.map().fetch_rows(context),
                             reduction),
          voxels.map()};
}

/// `weight` is [offsets, in / groups, out].
inline SparseTensor conv(const SparseTensor& x, const torch::Tensor& weight,
                         const KernelShape& shape,
                         const std::optional<CoordinateMap>& onto = std::nullopt, int groups = 1) {
  if (view_of(weight).rank != 3)
    throw InvalidArgument("conv: the weight must be [offsets, in / groups, out]");
  const auto way = detail::route(kernel_map, x, shape, onto);
  detail::Operation operation;
  operation.forward = [&](detail::variable_list& saved) {
    torch::Tensor out = weight.new_empty({way.second.rows(), weight.size(2)});
    convolve(way.first,
             {.features = view_of(x.features),
              .weights = view_of(weight),
              .out = view_of(out),
              .groups = groups},
             context_on(x.map.device()));
    saved = {x.features, weight};
    return out;
  };
  // Both sides stay, since their clouds cache the reversed map.
  operation.backward = [way, groups, from = x.map](int input, const torch::Tensor& gradient,
                                                   const detail::variable_list& saved) {
    const Context context = context_on(from.device());
    torch::Tensor out = saved[input].new_empty(saved[input].sizes());
    if (input == 0) {
      input_gradient(way.first,
                     {.features = view_of(gradient),
                      .weights = view_of(saved[1]),
                      .out = view_of(out),
                      .groups = groups},
                     context);
    } else {
      weight_gradient(way.first,
                      {.features = view_of(saved[0]),
                       .out_gradient = view_of(gradient),
                       .out = view_of(out),
                       .groups = groups},
                      context);
    }
    return out;
  };
  return way.second.with_features(
      detail::Apply::apply(x.features, std::optional(weight), &operation));
}

/// The kSum, kMean or kMax of the inputs that `conv` would read.
inline SparseTensor pool(const SparseTensor& x, const KernelShape& shape, Reduction reduction,
                         const std::optional<CoordinateMap>& onto = std::nullopt) {
  const auto way = detail::route(window_map, x, shape, onto);
  const SparseTensor& y = way.second;
  const auto along = [&](const auto& map) {
    return detail::pool_along(map, x.features, y.rows(), reduction, {x.map, y.map});
  };
  return y.with_features(std::visit(along, way.first));
}

/// A row (batch, 0, ...) for each sample that has rows, by rising batch index.
inline SparseTensor global_pool(const SparseTensor& x, Reduction reduction = Reduction::kMean) {
  const Related samples = group_by_sample(view_of(x.coordinates()), context_on(x.map.device()));
  return {detail::pool_along(samples.links, x.features, samples.links.target_rows(), reduction),
          samples.map};
}

/// At each of `points` [points, 1 + dimension], the row whose cell holds it; zeros if there is
/// none.
inline torch::Tensor slice_to_points(const SparseTensor& x, const torch::Tensor& points) {
  const IndexMap links = locate(x.map, view_of(points), Match::kCell, context_on(x.map.device()));
  return detail::pool_along(links, x.features, links.target_rows(), Reduction::kSum);
}

namespace detail {

inline void require_same_rows(const SparseTensor& a, const SparseTensor& b) {
  if (a.map.identity() != b.map.identity()) {
    throw InvalidArgument(
        "got two different coordinate maps, whose rows need not match; share one, with `onto`");
  }
}

}  // namespace detail

inline SparseTensor operator+(const SparseTensor& a, const SparseTensor& b) {
  detail::require_same_rows(a, b);
  return a.with_features(a.features + b.features);
}

/// Joins their channels.
inline SparseTensor cat(const SparseTensor& a, const SparseTensor& b) {
  detail::require_same_rows(a, b);
  return a.with_features(torch::cat({a.features, b.features}, 1));
}

}  // namespace voxact::libtorch
