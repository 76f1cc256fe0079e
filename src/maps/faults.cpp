#include "maps/faults.h"

#include "core/checks.h"

namespace voxact::detail {
namespace {

std::string describe(const Fault& fault) {
  const std::string at = text("offset ", fault.offset, ", output row ", fault.row, ": ");
  const std::string input = text("input row ", fault.value, " (of ", fault.bound, ")");
  switch (fault.kind) {
    case FaultKind::kInputOutOfRange:
      return text(at, "index ", fault.value, " is out of range for ", fault.bound, " input rows");
    case FaultKind::kOutputOutOfRange:
      return text("offset ", fault.offset, ", pair ", fault.row, ": index ", fault.value,
                  " is out of range for ", fault.bound, " output rows");
    case FaultKind::kOtherSample: return text(at, input, " belongs to another sample");
    case FaultKind::kWrongNeighbour: return text(at, input, " is not the neighbour at this offset");
    case FaultKind::kRepeatedPair: return text(at, "the pair with ", input, " is repeated");
    case FaultKind::kMissingPair: return text(at, "the pair with ", input, " is missing");
    case FaultKind::kOutOfBounds:
      return fault.offset < 0 ? text("output row ", fault.row, " lies outside the bounds")
                              : text(at, "the pair with ", input, " has a row outside the bounds");
    default:
      return text("offset ", fault.offset, ", row ", fault.row, ": value ", fault.value,
                  " breaks the layout of ", fault.bound,
                  " output rows; this is a fault in Voxact or the device, not in the input");
  }
}

}  // namespace

std::vector<Fault> faults_in(const Verdict& verdict, RowCounts rows) {
  std::vector<Fault> faults;
  for (int index = 0; index < kFaultKinds; ++index) {
    const Verdict::Record& record = verdict.records[index];
    if (record.count == 0) continue;
    const auto kind = static_cast<FaultKind>(index);
    const FaultSite site = record.first();
    const bool of_outputs =
        kind == FaultKind::kOutputOutOfRange || kind == FaultKind::kBrokenLayout;
    Fault& fault = faults.emplace_back(Fault{.kind = kind,
                                             .count = static_cast<std::int64_t>(record.count),
                                             .offset = site.offset,
                                             .row = site.row,
                                             .value = site.value,
                                             .bound = of_outputs ? rows.outputs : rows.inputs,
                                             .message = {}});
    fault.message = describe(fault);
  }
  return faults;
}

std::string failure_summary(const std::string& map_name, const std::vector<Fault>& faults) {
  std::string summary = text("the ", map_name, " failed verification:");
  for (const Fault& fault : faults) {
    summary += "\n  " + fault.message;
    if (fault.count > 1) summary += text(" (and ", fault.count - 1, " more like it)");
  }
  return summary;
}

}  // namespace voxact::detail
