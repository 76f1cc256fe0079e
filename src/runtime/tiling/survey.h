// The steps of a survey, which is one scene in many files. python_bindings/voxact/_survey orders
// them. Each reads what earlier ones wrote, and writes only where its request says, so any process
// can run it, and can run it again.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "runtime/json.h"
#include "runtime/tiling/tile_runner.h"

namespace voxact::detail {

/// Counts a file's points, finds their extent and writes a sample of them. It also refuses a file
/// that could not be labelled or written.
nlohmann::json scan_file(TileRunner& runner, const Json& request);
/// Places the scene and cuts it into tiles, from all files' extents and samples.
nlohmann::json plan_survey(TileRunner& runner, const Json& request);
/// Writes a file's records into one piece for each tile that reads them.
nlohmann::json deal_file(TileRunner& runner, const Json& request);
/// Runs a tile's pieces, and writes one list of results for each file.
nlohmann::json run_tile(TileRunner& runner, const Json& request);
/// Writes a file's output from its lists of results.
nlohmann::json write_file(TileRunner& runner, const Json& request);

}  // namespace voxact::detail
