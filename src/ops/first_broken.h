#pragma once

#include <cstdint>
#include <string_view>

#include "core/backend.h"
#include "core/checks.h"

namespace voxact::detail {

/// The first item that broke a rule of an index list the engine built. Starts as zero.
struct FirstBroken {
  Word64 complement;

  VOXACT_HD void report(std::int64_t item) { atomic_max(&complement, ~static_cast<Word64>(item)); }
};

/// Waits for a check of `list`, and throws if it reported anything.
inline void require_intact(const FirstBroken* broken, std::string_view list, Backend& backend) {
  const Word64 complement = backend.fetch(broken).complement;
  if (complement == 0) return;
  throw VerificationError(text(list, " failed verification at item ", ~complement,
                               "; this is a fault in Voxact or the device, not in the input"));
}

}  // namespace voxact::detail
