// Verdicts in words.
#pragma once

#include <string>
#include <vector>

#include "maps/layout.h"
#include "voxact/verify.h"

namespace voxact::detail {

struct RowCounts {
  Row inputs;
  Row outputs;
};

std::vector<Fault> faults_in(const Verdict& verdict, RowCounts rows);

std::string failure_summary(const std::string& map_name, const std::vector<Fault>& faults);

}  // namespace voxact::detail
