#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/backend.h"
#include "core/checks.h"

namespace voxact::detail {

/// The first item that broke a rule. Starts as zero.
struct FirstBroken {
  Word64 complement;

  VOXACT_HD void report(std::int64_t item) { atomic_max(&complement, ~static_cast<Word64>(item)); }

  /// On the host, for a `list` that the engine built.
  void require_none(std::string_view list) const {
    if (complement == 0) return;
    throw VerificationError(text(list, " failed verification at item ", ~complement,
                                 "; this is a fault in Voxact or the device, not in the input"));
  }
};

/// Waits for a check, and returns what it reported.
inline std::optional<std::int64_t> fetch_first(const FirstBroken* broken, Backend& backend) {
  const Word64 complement = backend.fetch(broken).complement;
  return complement == 0 ? std::nullopt : std::optional(static_cast<std::int64_t>(~complement));
}

/// Waits for a check of `list`, and throws if it reported anything.
inline void require_intact(const FirstBroken* broken, std::string_view list, Backend& backend) {
  backend.fetch(broken).require_none(list);
}

}  // namespace voxact::detail
