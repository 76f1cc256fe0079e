#include "voxact/index_map.h"

#include "core/copy_steps.h"
#include "maps/checked_links.h"
#include "maps/link_steps.h"

namespace voxact {

using namespace detail;

namespace {

Matrix checked_list(std::string_view name, const TensorView& out, std::int64_t length,
                    std::string_view axes, const Checks& checks) {
  checks.output(name, out, {length}, axes);
  checks.integer(name, out);
  return as_matrix(out);
}

}  // namespace

Device IndexMap::device() const { return links_->device_; }
std::int64_t IndexMap::links() const { return links_->raw_.count; }
std::int64_t IndexMap::target_rows() const { return reversed().source_rows(); }
std::int64_t IndexMap::source_rows() const {
  return (reversed_ ? links_->raw_.targets : links_->raw_.sources).rows;
}

void IndexMap::copy_sources(const TensorView& out, const Context& context) const {
  const Checks checks("copy_sources", context.device);
  checks.on_device("the index map", device());
  const Matrix list = checked_list("out", out, links(), "[links]", checks);
  const auto backend = make_backend(context, checks.operation());
  backend->run(ExportRows{CheckedLinks::listed(*this, *backend).sources.row_of, list}, links());
}

void IndexMap::copy_weights(const TensorView& out, const Context& context) const {
  const Checks checks("copy_weights", context.device);
  checks.on_device("the index map", device());
  checks.output("out", out, {links()}, "[links]");
  checks.floating("out", out);
  const auto backend = make_backend(context, checks.operation());
  const double* const weights = CheckedLinks::listed(*this, *backend).weights;
  backend->run(CopyMatrices{.from = {weights, DType::kFloat64, 1},
                            .to = as_matrix(out),
                            .from_rows = weights != nullptr ? links() : 0,
                            .padding = 1},
               links());
}

void IndexMap::copy_by_target(const TensorView& starts, const TensorView& sources,
                              const Context& context) const {
  const Checks checks("copy_by_target", context.device);
  checks.on_device("the index map", device());
  const Matrix firsts =
      checked_list("starts", starts, target_rows() + 1, "[target rows + 1]", checks);
  const Matrix members = checked_list("sources", sources, links(), "[links]", checks);
  const auto backend = make_backend(context, checks.operation());
  const GroupedLinks grouped = CheckedLinks::grouped(*this, *backend);
  backend->run(ExportStarts{grouped.targets, firsts}, target_rows() + 1);
  backend->run(ExportRows{grouped.source_at, members}, links());
}

IndexMap index_map(const Links& links, const Context& context) {
  const Checks checks("index_map", context.device);
  return CheckedLinks::import(links, checks, *make_backend(context, checks.operation()));
}

}  // namespace voxact
