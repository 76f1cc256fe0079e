// Verification of maps that came from elsewhere.
#include "voxact/verify.h"

#include "maps/checked_map.h"
#include "maps/cloud.h"
#include "maps/faults.h"
#include "maps/import_steps.h"

namespace voxact {

using namespace detail;

namespace {

Geometry imported_geometry(const CoordinateMap& input, const CoordinateMap& output,
                           const KernelShape& shape, const Checks& checks) {
  check_sides(input, output, checks);
  Geometry geometry(shape, *Cloud::sites_of(input), *Cloud::sites_of(output), checks);
  geometry.name = "imported " + geometry.name;
  return geometry;
}

Report wrong_shape(const Geometry& geometry, const char* what, std::int64_t found,
                   std::int64_t expected) {
  const std::vector<Fault> faults{
      {.kind = FaultKind::kWrongShape,
       .count = 1,
       .offset = -1,
       .row = -1,
       .value = found,
       .bound = expected,
       .message = text("it has ", found, " ", what, " where ", expected, " are expected")}};
  return {faults, std::nullopt, failure_summary(geometry.name, faults)};
}

Report judge(MapBuilder& builder, const CoordinateMap& input, const CoordinateMap& output,
             Backend& backend) {
  const VerifiedMap map =
      CheckedMap::verify(builder.finish(), backend,
                         {Cloud::of(input).weak_from_this(), Cloud::of(output).weak_from_this()});
  const CheckedMap& checked = CheckedMap::of(map);
  const std::vector<Fault> faults = checked.fetch_faults(Verification::kFull, backend);
  if (!faults.empty()) return {faults, std::nullopt, failure_summary(map.name(), faults)};
  return {{},
          map,
          text("the ", map.name(), " is correct: ", map.volume(), " offsets from ",
               checked.input().bound(), " rows onto ", checked.output().bound(),
               "; every pair is in range and at its offset, and none is missing or repeated")};
}

}  // namespace

VerifiedMap Report::value() const {
  if (!map) throw VerificationError(summary);
  return *map;
}

Report verify_table(const ConstTensorView& table, const CoordinateMap& input,
                    const CoordinateMap& output, const KernelShape& shape, const Context& context) {
  const Checks checks("verify_table", context.device);
  const Geometry geometry = imported_geometry(input, output, shape, checks);
  checks.tensor("the table", table, 2, "[offsets, output rows]");
  checks.integer("the table", table);
  const std::int64_t rows = output.fetch_rows(context);
  if (table.shape[0] != geometry.volume()) {
    return wrong_shape(geometry, "offsets", table.shape[0], geometry.volume());
  }
  if (table.shape[1] != rows) return wrong_shape(geometry, "output rows", table.shape[1], rows);

  const auto backend = make_backend(context, checks.operation());
  MapBuilder builder(Cloud::sites_of(input), Cloud::sites_of(output), geometry, *backend);
  backend->run(ImportTable{builder.map().sides(*backend), as_matrix(table), builder.pairs(),
                           builder.map().verdict.data()},
               rows, geometry.volume());
  return judge(builder, input, output, *backend);
}

Report verify_pairs(std::span<const PairList> pairs, const CoordinateMap& input,
                    const CoordinateMap& output, const KernelShape& shape, const Context& context) {
  const Checks checks("verify_pairs", context.device);
  const Geometry geometry = imported_geometry(input, output, shape, checks);
  for (std::size_t offset = 0; offset < pairs.size(); ++offset) {
    const PairList& list = pairs[offset];
    for (const auto& [side, rows] :
         {std::pair{"in", list.inputs}, std::pair{"out", list.outputs}}) {
      const std::string name = text("the ", side, "put rows of offset ", offset);
      checks.tensor(name, rows, 1, "[pairs]");
      checks.integer(name, rows);
      if (rows.shape[0] > kMaxRows) checks.fail(name, " are more than the limit of ", kMaxRows);
    }
    if (list.inputs.shape[0] != list.outputs.shape[0]) {
      return wrong_shape(geometry, text("input rows at offset ", offset).c_str(),
                         list.inputs.shape[0], list.outputs.shape[0]);
    }
  }
  if (std::ssize(pairs) != geometry.volume()) {
    return wrong_shape(geometry, "offsets", std::ssize(pairs), geometry.volume());
  }

  const auto backend = make_backend(context, checks.operation());
  MapBuilder builder(Cloud::sites_of(input), Cloud::sites_of(output), geometry, *backend);
  for (int offset = 0; offset < geometry.volume(); ++offset) {
    backend->run(ImportPairs{.sides = builder.map().sides(*backend),
                             .offset = offset,
                             .inputs = as_matrix(pairs[offset].inputs),
                             .outputs = as_matrix(pairs[offset].outputs),
                             .pairs = builder.pairs(),
                             .verdict = builder.map().verdict.data()},
                 pairs[offset].inputs.shape[0]);
  }
  return judge(builder, input, output, *backend);
}

}  // namespace voxact
