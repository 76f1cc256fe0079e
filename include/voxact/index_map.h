#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "voxact/context.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
class CheckedLinks;
}  // namespace detail

/// A list of links, each from a source row to a target row: points to voxels, rows to samples, the
/// entries of a sparse matrix. Links may repeat. Only the verifier makes one, it cannot be changed,
/// and it owns its indices. Cheap to copy; safe to share between threads and streams.
class VOXACT_API IndexMap {
 public:
  [[nodiscard]] Device device() const;
  [[nodiscard]] std::int64_t links() const;
  [[nodiscard]] std::int64_t source_rows() const;
  [[nodiscard]] std::int64_t target_rows() const;
  /// The same links, from targets to sources.
  [[nodiscard]] IndexMap reversed() const { return {links_, !reversed_}; }

  /// Writes each link's source row to `out`: int32 or int64 [links].
  void copy_sources(const TensorView& out, const Context& context) const;
  /// Writes each link's weight to `out`: floating [links]. Only interpolation's are not 1.
  void copy_weights(const TensorView& out, const Context& context) const;
  /// Writes the source rows by target, and then in the order of the links, to `sources` [links];
  /// and where each target's begin to `starts` [target rows + 1]. Both are int32 or int64.
  void copy_by_target(const TensorView& starts, const TensorView& sources,
                      const Context& context) const;

 private:
  friend class detail::CheckedLinks;
  IndexMap(std::shared_ptr<const detail::CheckedLinks> links, bool reversed)
      : links_(std::move(links)), reversed_(reversed) {}

  std::shared_ptr<const detail::CheckedLinks> links_;
  bool reversed_;
};

/// One end of every link.
struct LinkEnds {
  /// The rows of the tensor on this side.
  std::int64_t rows = 0;
  /// int32 or int64 [links]. Absent: link i is at row i, and there are `rows` links.
  std::optional<ConstTensorView> index = std::nullopt;
  /// In place of `index`, on one side: int32 or int64 [rows], how many consecutive links each row
  /// has. They must add up to the links of the other side.
  std::optional<ConstTensorView> lengths = std::nullopt;
};

struct Links {
  LinkEnds sources;
  LinkEnds targets;
};

/// Copies and verifies `links`. Waits, and throws InvalidArgument for the first index that is out
/// of range, with its position, its value and the row count.
VOXACT_API IndexMap index_map(const Links& links, const Context& context);

}  // namespace voxact
