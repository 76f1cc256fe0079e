// Operators that move features along a map with no weights, or with one for each link.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

/// `map` is a kernel map or an index map.
void run_pool(std::int64_t map, const Tensor& features, const Tensor& out, std::int64_t reduction,
              const std::optional<Tensor>& winners, bool gradient, bool full) {
  const Pooling pooling{read(features, "the features tensor"), write(out, "out"),
                        enumerator(reduction, Reduction::kMax), write(winners, "the winners")};
  const Context context = context_on(pooling.features.device, full);
  const auto run = [&](const auto& found) {
    gradient ? pool_gradient(found, pooling, context) : pool(found, pooling, context);
  };
  std::holds_alternative<IndexMap>(find_object(map)) ? run(find<IndexMap>(map))
                                                     : run(find<VerifiedMap>(map));
}

void run_product(std::int64_t id, const Tensor& values, const Tensor& features, const Tensor& out) {
  const auto map = find<IndexMap>(id);
  multiply_sparse(
      map, {read(values, "the values"), read(features, "the features tensor"), write(out, "out")},
      context_on(map.device()));
}

void run_value_gradient(std::int64_t id, const Tensor& features, const Tensor& gradient,
                        const Tensor& out) {
  const auto map = find<IndexMap>(id);
  value_gradient(
      map,
      {read(features, "the features tensor"), read(gradient, "the gradient"), write(out, "out")},
      context_on(map.device()));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "pool(int map, Tensor features, Tensor(a!) out, int reduction, Tensor(b!)? winners, "
      "bool gradient, bool full) -> ()");
  library.def("multiply_sparse(int links, Tensor values, Tensor features, Tensor(a!) out) -> ()");
  library.def("value_gradient(int links, Tensor features, Tensor gradient, Tensor(a!) out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("pool", kOperator<run_pool>);
  library.impl("multiply_sparse", kOperator<run_product>);
  library.impl("value_gradient", kOperator<run_value_gradient>);
}

}  // namespace voxact::binding
