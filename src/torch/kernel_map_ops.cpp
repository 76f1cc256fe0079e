// Operators for kernel maps and their verification.
#include <tuple>

#include "maps/uncached_map.h"
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

/// One offset after another.
Ints offsets_of(const Ints& shape, std::int64_t dimension) {
  Ints flat;
  for (const auto& offset : kernel_offsets(decode_shape(shape), narrowed(dimension))) {
    flat.insert(flat.end(), offset.begin(), offset.end());
  }
  return flat;
}

void check_shape(const Ints& shape, std::int64_t dimension) {
  check_kernel_shape(decode_shape(shape), narrowed(dimension));
}

/// From here on a map takes megabytes, and a wait is short beside the work of a layer.
constexpr std::int64_t kManyRows = 1 << 17;

/// The two sides of a new map.
struct Sides {
  Sides(std::int64_t input, std::int64_t output, std::int64_t options)
      : from(find<CoordinateMap>(input)),
        onto(find<CoordinateMap>(output)),
        context(Options(options).context_on(from.device())) {
    // Many rows are counted first, so that the map is no larger than they need. A few are counted
    // afterwards, in the same wait as the map's verdict.
    if (onto.capacity() >= kManyRows) std::ignore = onto.fetch_rows(context_on(onto.device()));
  }

  CoordinateMap from;
  CoordinateMap onto;
  Context context;
};

/// Returns the output's rows. A large map that will be used only `once` is left out of the cache.
std::int64_t build(std::int64_t input, std::int64_t output, const Ints& shape, std::int64_t options,
                   std::int64_t made, bool once) {
  const auto [from, onto, context] = Sides(input, output, options);
  const auto make = once && onto.capacity() >= kManyRows ? detail::uncached_kernel_map : kernel_map;
  hold(made, make(from, onto, decode_shape(shape), context));
  return onto.fetch_rows(context);
}

/// Returns the output's rows; and for an index map, its entries, rows and segments.
Ints build_windows(std::int64_t input, std::int64_t output, const Ints& shape, std::int64_t options,
                   std::int64_t made) {
  const auto [from, onto, context] = Sides(input, output, options);
  const WindowMap map = window_map(from, onto, decode_shape(shape), context);
  std::visit([made](const auto& kind) { hold(made, kind); }, map);
  const std::int64_t rows = onto.fetch_rows(context);
  const auto* const index = std::get_if<IndexMap>(&map);
  if (index == nullptr) return {rows};
  return {rows, index->links(), index->source_rows(), index->target_rows()};
}

/// `input` gives the device.
std::int64_t fetch_pairs(std::int64_t map, std::int64_t input) {
  return find<VerifiedMap>(map).fetch_pairs(context_on(find<CoordinateMap>(input).device()));
}

Tensor map_name(std::int64_t id) { return text_tensor(find<VerifiedMap>(id).name()); }

void copy_table(std::int64_t id, const Tensor& out) {
  const TensorView view = write(out, "out");
  find<VerifiedMap>(id).copy_table(view, context_on(view.device));
}

/// Holds the map if it passed. Returns six numbers for each fault; then the faults' messages and
/// the summary, separated by zero bytes.
std::tuple<Ints, Tensor> encode(std::int64_t made, const Report& report) {
  Ints numbers;
  std::string texts;
  for (const Fault& fault : report.faults) {
    numbers.insert(numbers.end(), {static_cast<std::int64_t>(fault.kind), fault.count, fault.offset,
                                   fault.row, fault.value, fault.bound});
    texts += fault.message + '\0';
  }
  const Tensor text = text_tensor(texts + report.summary);
  if (report.map) hold(made, *report.map);
  return {numbers, text};
}

std::tuple<Ints, Tensor> check_table(const Tensor& table, std::int64_t input, std::int64_t output,
                                     const Ints& shape, std::int64_t made) {
  const auto from = find<CoordinateMap>(input);
  return encode(made, verify_table(read(table, "the table"), from, find<CoordinateMap>(output),
                                   decode_shape(shape), context_on(from.device())));
}

/// `lists` alternates between an offset's input rows and its output rows.
std::tuple<Ints, Tensor> check_pairs(const std::vector<Tensor>& lists, std::int64_t input,
                                     std::int64_t output, const Ints& shape, std::int64_t made) {
  if (lists.size() % 2 != 0) throw InvalidArgument("each offset needs input rows and output rows");
  std::vector<PairList> pairs;
  for (std::size_t at = 0; at < lists.size(); at += 2) {
    pairs.push_back({read(lists[at], "a pair list"), read(lists[at + 1], "a pair list")});
  }
  const auto from = find<CoordinateMap>(input);
  return encode(made, verify_pairs(pairs, from, find<CoordinateMap>(output), decode_shape(shape),
                                   context_on(from.device())));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("kernel_offsets(int[] shape, int dimension) -> int[]");
  library.def(
      "kernel_map(int input, int output, int[] shape, int options, int new_map, bool once=False) "
      "-> int");
  library.def("window_map(int input, int output, int[] shape, int options, int new_map) -> int[]");
  library.def("fetch_pairs(int map, int input) -> int");
  library.def("check_kernel_shape(int[] shape, int dimension) -> ()");
  library.def("map_name(int map) -> Tensor");
  library.def("copy_table(int map, Tensor(a!) out) -> ()");
  library.def(
      "verify_table(Tensor table, int input, int output, int[] shape, int new_map) -> (int[], "
      "Tensor)");
  library.def(
      "verify_pairs(Tensor[] lists, int input, int output, int[] shape, int new_map) -> (int[], "
      "Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("kernel_offsets", kOperator<offsets_of>);
  library.impl("kernel_map", kOperator<build>);
  library.impl("window_map", kOperator<build_windows>);
  library.impl("fetch_pairs", kOperator<fetch_pairs>);
  library.impl("check_kernel_shape", kOperator<check_shape>);
  library.impl("map_name", kOperator<map_name>);
  library.impl("copy_table", kOperator<copy_table>);
  library.impl("verify_table", kOperator<check_table>);
  library.impl("verify_pairs", kOperator<check_pairs>);
}

}  // namespace voxact::binding
