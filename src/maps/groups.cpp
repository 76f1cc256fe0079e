#include "maps/groups.h"

#include <algorithm>

#include "core/capture.h"

namespace voxact::detail {
namespace {

RowSet listed(const BatchesFound* found, int width, Row bound, Backend& backend) {
  RowSet groups = RowSet::allocate(DType::kInt32, width, bound, backend);
  backend.run(ListBatches{found, bound, width, static_cast<Row*>(groups.coordinates.matrix.data),
                          groups.header.data()},
              std::max(bound, 1));
  return groups;
}

}  // namespace

RowSet RowSet::allocate(DType dtype, int width, Row bound, Backend& backend) {
  return {backend.allocate<SiteHeader>(1), backend.allocate_matrix(dtype, bound, width), bound};
}

RowSet one_group(int width, Backend& backend) { return listed(nullptr, width, 1, backend); }

RowSet batch_groups(const PaddedRows& rows, int width, const Checks& checks, Backend& backend,
                    Row most_rows) {
  const auto found = backend.allocate_zeros<BatchesFound>(1);
  backend.run(CountBatches{rows, found.data()}, rows.bound);
  if (backend.capture() != nullptr) {
    RowSet groups = listed(found.data(), width, most_rows, backend);
    backend.capture()->watch(&groups.header.data()->rejected);
    return groups;
  }
  if (const auto row = fetch_first(&found.data()->bad_row, backend)) {
    checks.fail(
        "the model makes a list with an entry for each sample, so a batch index must be "
        "from 0 to ",
        kMaxBatches - 1, ", not ", backend.fetch_element<double>(rows.coordinates, *row));
  }
  return listed(found.data(), width, static_cast<Row>(backend.fetch(found.data()).count), backend);
}

RowGroups grouping(const PaddedRows& rows, const PaddedRows& groups, bool by_batch) {
  return {rows, by_batch, groups.count, static_cast<std::uint32_t>(groups.bound)};
}

IndexMap group_links(const RowGroups& groups, Backend& backend) {
  const Row rows = groups.rows.bound;
  const auto group_of = backend.allocate<Row>(rows);
  backend.run(ListRowGroups{groups, group_of.data()}, rows);
  return CheckedLinks::verify({rows, {static_cast<Row>(groups.spare) + 1, group_of}, {rows}},
                              backend);
}

}  // namespace voxact::detail
