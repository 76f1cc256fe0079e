// Operators that move features along a map with no weights, or with one for each link.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

/// `map` is a kernel map or an index map, and `rows` are those of the result.
Tensor run_pool(std::int64_t map, const Tensor& features, std::int64_t rows, std::int64_t reduction,
                bool gradient, std::int64_t options, const Optional& winners,
                const Optional& feature_keys, const Optional& out_keys) {
  const ConstTensorView input = read(features, "the features tensor");
  Tensor out = new_features("pool", rows, input.shape[1], input);
  Pooling pooling{input, write(out, "out"), enumerator(reduction, Reduction::kMax),
                  write(winners, "the winners")};
  if (feature_keys && out_keys) {
    pooling.matching = {read(*feature_keys, "the keys"), read(*out_keys, "the keys")};
  }
  const Context context = Options(options).context_on(input.device);
  const auto run = [&](const auto& found) {
    gradient ? pool_gradient(found, pooling, context) : pool(found, pooling, context);
  };
  const Object object = find_object(map);
  const auto* const links = std::get_if<IndexMap>(&object);
  links != nullptr ? run(*links) : run(find<VerifiedMap>(map));
  return out;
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
      "pool(int map, Tensor features, int rows, int reduction, bool gradient, int options, "
      "Tensor(a!)? winners=None, Tensor? feature_keys=None, Tensor? out_keys=None) -> Tensor");
  library.def("multiply_sparse(int map, Tensor values, Tensor features, Tensor(a!) out) -> ()");
  library.def("value_gradient(int map, Tensor features, Tensor gradient, Tensor(a!) out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("pool", kOperator<run_pool>);
  library.impl("multiply_sparse", kOperator<run_product>);
  library.impl("value_gradient", kOperator<run_value_gradient>);
}

}  // namespace voxact::binding
