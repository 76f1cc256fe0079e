#include "voxact/sparse_product.h"

#include "core/copy_steps.h"
#include "maps/checked_links.h"
#include "ops/pool_steps.h"
#include "ops/sparse_steps.h"
#include "ops/tree.h"

namespace voxact {

using namespace detail;

namespace {

void check_dtype(std::string_view name, const ConstTensorView& view, DType dtype,
                 const Checks& checks) {
  if (view.dtype != dtype) {
    checks.fail("the features are ", dtype, " but ", name, " ", view.dtype,
                "; convert one to the other");
  }
}

}  // namespace

void multiply_sparse(const IndexMap& map, const SparseProduct& product, const Context& context) {
  const Checks checks("spmm", context.device);
  checks.on_device("the index map", map.device());
  checks.features("the features", product.features, map.source_rows());
  checks.shaped("the values", product.values, {map.links()}, "[links]");
  check_dtype("the values are", product.values, product.features.dtype, checks);
  checks.result("out", product.out, map.target_rows(), "the features", product.features);

  const auto backend = make_backend(context, checks.operation());
  GroupedLinks links = CheckedLinks::grouped(map, *backend);
  const auto weights = backend->allocate<double>(map.links());
  backend->run(CopyMatrices{as_matrix(product.values), {weights.data(), DType::kFloat64, 1}},
               map.links());
  links.weights = weights.data();
  const Packed out = product.out;
  with_element(out.matrix.dtype, [&]<class E> {
    reduce_segments(SumLinks<E>{{links, {product.features}, out}, {}, false}, links.targets,
                    out.packs(), *backend);
  });
}

void value_gradient(const IndexMap& map, const ValueGradient& call, const Context& context) {
  const Checks checks("value_gradient", context.device);
  checks.on_device("the index map", map.device());
  checks.features("the features", call.features, map.source_rows());
  const std::int64_t channels = call.features.shape[1];
  checks.shaped("the gradients", call.out_gradient, {map.target_rows(), channels},
                "[target rows, channels]");
  check_dtype("the gradients are", call.out_gradient, call.features.dtype, checks);
  checks.output("out", call.out, {map.links()}, "[links]");
  check_dtype("out is", call.out, call.features.dtype, checks);
  checks.disjoint(call.out, "the features", call.features);
  checks.disjoint(call.out, "the gradients", call.out_gradient);
  const auto backend = make_backend(context, checks.operation());
  const VerifiedLinks links = CheckedLinks::listed(map, *backend);
  backend->run(DotLinks{links.sources.row_of, links.targets.row_of, as_matrix(call.features),
                        as_matrix(call.out_gradient), channels, as_matrix(call.out)},
               links.count);
}

}  // namespace voxact
