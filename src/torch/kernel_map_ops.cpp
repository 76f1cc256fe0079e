// Operators for kernel maps and their verification.
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

/// One offset after another.
Ints offsets_of(const Ints& shape, std::int64_t dimension) {
  Ints flat;
  for (const auto& offset : kernel_offsets(decode_shape(shape), narrowed({dimension})[0])) {
    flat.insert(flat.end(), offset.begin(), offset.end());
  }
  return flat;
}

std::int64_t build(std::int64_t input, std::int64_t output, const Ints& shape, bool full) {
  const auto from = find<CoordinateMap>(input);
  return hold(kernel_map(from, find<CoordinateMap>(output), decode_shape(shape),
                         context_on(from.device(), full)));
}

Tensor map_name(std::int64_t id) { return text_tensor(find<VerifiedMap>(id).name()); }

void copy_table(std::int64_t id, const Tensor& out) {
  const TensorView view = write(out, "out");
  find<VerifiedMap>(id).copy_table(view, context_on(view.device));
}

/// The map's id or 0, and six numbers for each fault; then the faults' messages and the summary,
/// separated by zero bytes.
std::tuple<Ints, Tensor> encode(const Report& report) {
  Ints numbers{0};
  std::string texts;
  for (const Fault& fault : report.faults) {
    numbers.insert(numbers.end(), {static_cast<std::int64_t>(fault.kind), fault.count, fault.offset,
                                   fault.row, fault.value, fault.bound});
    texts += fault.message + '\0';
  }
  const Tensor text = text_tensor(texts + report.summary);
  if (report.map) numbers[0] = hold(*report.map);
  return {numbers, text};
}

std::tuple<Ints, Tensor> check_table(const Tensor& table, std::int64_t input, std::int64_t output,
                                     const Ints& shape) {
  const auto from = find<CoordinateMap>(input);
  return encode(verify_table(read(table, "the table"), from, find<CoordinateMap>(output),
                             decode_shape(shape), context_on(from.device())));
}

/// `lists` alternates between an offset's input rows and its output rows.
std::tuple<Ints, Tensor> check_pairs(const std::vector<Tensor>& lists, std::int64_t input,
                                     std::int64_t output, const Ints& shape) {
  if (lists.size() % 2 != 0) throw InvalidArgument("each offset needs input rows and output rows");
  std::vector<PairList> pairs;
  for (std::size_t at = 0; at < lists.size(); at += 2) {
    pairs.push_back({read(lists[at], "a pair list"), read(lists[at + 1], "a pair list")});
  }
  const auto from = find<CoordinateMap>(input);
  return encode(verify_pairs(pairs, from, find<CoordinateMap>(output), decode_shape(shape),
                             context_on(from.device())));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("kernel_offsets(int[] shape, int dimension) -> int[]");
  library.def("kernel_map(int input, int output, int[] shape, bool full) -> int");
  library.def("map_name(int map) -> Tensor");
  library.def("copy_table(int map, Tensor(a!) out) -> ()");
  library.def("verify_table(Tensor table, int input, int output, int[] shape) -> (int[], Tensor)");
  library.def(
      "verify_pairs(Tensor[] lists, int input, int output, int[] shape) -> (int[], Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("kernel_offsets", kOperator<offsets_of>);
  library.impl("kernel_map", kOperator<build>);
  library.impl("map_name", kOperator<map_name>);
  library.impl("copy_table", kOperator<copy_table>);
  library.impl("verify_table", kOperator<check_table>);
  library.impl("verify_pairs", kOperator<check_pairs>);
}

}  // namespace voxact::binding
