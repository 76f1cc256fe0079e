#include "voxact/sparse_product.h"

#include <algorithm>

#include "core/group_by_key.h"
#include "core/step.h"
#include "maps/checked_links.h"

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

/// A verified CSR matrix, and its memory.
class DistinctEntries {
 public:
  DistinctEntries(const IndexMap& map, const ConstTensorView& values, Backend& backend) {
    const VerifiedLinks links = CheckedLinks::listed(map, backend);
    const GroupedLinks by_source = CheckedLinks::grouped(map.reversed(), backend);
    const Row rows = links.targets.rows;
    const auto keys = backend.allocate<Row>(links.count);
    backend.run(ExportRows{by_source.source_at, {keys.data(), DType::kInt32, 1}}, links.count);
    const Grouping by_target = group_by_key(reinterpret_cast<const std::uint32_t*>(keys.data()),
                                            links.count, nullptr, key_bits(rows), backend);
    const auto broken = backend.allocate_zeros<FirstBroken>(1);
    backend.run(
        CheckIndices{
            {by_target.items.data(), DType::kInt32, 1}, links.count, nullptr, broken.data()},
        links.count);
    require_intact(broken.data(), "the order of a sparse matrix's entries", backend);

    const OrderedLinks ordered{by_target.keys.data(), by_target.items.data(), by_source.link_at,
                               links.sources.row_of, links.count};
    Row* const so_far = keys.data();
    backend.run(MarkEntries{ordered, so_far}, links.count);
    backend.inclusive_scan(so_far, links.count);
    const Row entries = backend.fetch(so_far + links.count - 1);
    starts_ = backend.allocate<Row>(rows + 1);
    columns_ = backend.allocate<Row>(entries);
    values_ = backend.allocate_matrix(accumulator_of(values.dtype), entries, 1);
    csr = {starts_.data(), columns_.data(), values_.matrix, rows, entries};
    backend.run(WriteCsr{ordered, so_far, as_matrix(values), csr}, std::max(links.count, rows + 1));
    backend.run(CheckCsr{csr, links.sources.rows, broken.data()}, std::max(entries, rows));
    require_intact(broken.data(), "the CSR of a sparse matrix", backend);
  }

  Csr csr = {};

 private:
  Buffer<Row> starts_;
  Buffer<Row> columns_;
  OwnedMatrix values_;
};

}  // namespace

void multiply_sparse(const IndexMap& map, const SparseProduct& product, const Context& context) {
  const Checks checks("spmm", context.device);
  checks.on_device("the index map", map.device());
  checks.features("the features", product.features, map.source_rows());
  checks.shaped("the values", product.values, {map.links()}, "[links]");
  check_dtype("the values are", product.values, product.features.dtype, checks);
  checks.result("out", product.out, map.target_rows(), "the features", product.features);

  const auto backend = make_backend(context, checks.operation());
  const std::int64_t channels = product.features.shape[1];
  const std::int64_t elements = map.target_rows() * channels;
  CopyMatrices finish{
      .from = {}, .to = as_matrix(product.out), .columns = channels, .from_rows = 0};
  if (map.links() == 0 || channels == 0) return backend->run(finish, elements);

  // The library takes dense, aligned operands in the dtype that it sums in.
  const DistinctEntries entries(map, product.values, *backend);
  const DType dtype = entries.csr.values.dtype;
  const OwnedMatrix terms = backend->allocate_matrix(dtype, map.source_rows(), channels);
  const OwnedMatrix sums = backend->allocate_matrix(dtype, map.target_rows(), channels);
  backend->run(CopyMatrices{as_matrix(product.features), terms.matrix, channels},
               map.source_rows() * channels);
  backend->zero(sums.memory.data(), sums.memory.size());
  backend->sum_rows({.starts = entries.csr.starts,
                     .members = entries.csr.columns,
                     .terms = terms.matrix.read_only(),
                     .out = sums.matrix,
                     .rows = entries.csr.rows,
                     .term_count = static_cast<int>(map.source_rows()),
                     .columns = static_cast<int>(channels),
                     .member_count = entries.csr.entries,
                     .factors = entries.csr.values.data});
  backend->run(CopyMatrices{sums.matrix.read_only(), finish.to, channels}, elements);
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
