#include "runtime/safetensors.h"

#include <array>

#include "core/element.h"
#include "io/records.h"
#include "runtime/json.h"

namespace voxact::detail {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 16 << 20;
constexpr std::int64_t kMaxBytes = std::int64_t{1} << 52;

StoredTensor tensor_of(const Json& entry, std::string_view data) {
  StoredTensor tensor{static_cast<DType>(entry["dtype"].choice("F16 BF16 F32 F64")),
                      entry["shape"].wholes<std::int64_t>(1, kMaxBytes),
                      {}};
  const auto ends = entry["data_offsets"].wholes<std::int64_t>(0, kMaxBytes);
  double bytes = size_of(tensor.dtype);
  for (const std::int64_t length : tensor.shape) bytes *= static_cast<double>(length);
  if (ends.size() != 2 || static_cast<double>(ends[1] - ends[0]) != bytes) {
    entry.fail("has the shape ", tuple_text(tensor.shape), " but lies at bytes ", tuple_text(ends));
  }
  if (ends[1] > std::ssize(data)) {
    refuse("it is cut short: a tensor ends at byte ", ends[1], " of its data, which has ",
           data.size());
  }
  tensor.bytes = data.substr(ends[0], ends[1] - ends[0]);
  return tensor;
}

void require_tiling(const Safetensors& file, std::string_view data) {
  std::map<const char*, std::size_t> size_at;
  for (const auto& [name, tensor] : file.tensors)
    size_at[tensor.bytes.data()] = tensor.bytes.size();
  if (size_at.size() < file.tensors.size()) refuse("two of its tensors overlap");
  for (const auto& [start, size] : size_at) {
    if (start != data.data()) refuse("its tensors overlap or leave a gap");
    data.remove_prefix(size);
  }
  if (!data.empty()) refuse(data.size(), " bytes follow its last tensor");
}

}  // namespace

std::int64_t StoredTensor::elements() const { return std::ssize(bytes) / size_of(dtype); }

double StoredTensor::at(std::int64_t index) const {
  alignas(double) std::array<char, sizeof(double)> aligned = {};
  bytes.copy(aligned.data(), size_of(dtype), index * size_of(dtype));
  return ConstMatrix{aligned.data(), dtype}.load<double>(0);
}

Safetensors parse_safetensors(std::string_view bytes,
                              void (*admit)(const std::map<std::string, std::string>&)) {
  if (bytes.size() < 9) refuse("it is cut short: it has ", bytes.size(), " bytes");
  const std::uint64_t length = Scalar{'u', 8}.bits(bytes.begin());
  if (bytes[8] != '{') refuse("it is not a safetensors file; make a model with voxact.export");
  if (length > bytes.size() - 8) refuse("it is cut short within its header");
  if (length > kMaxHeaderBytes)
    refuse("its header has ", length, " bytes, but the limit is ", kMaxHeaderBytes);
  const Json header = Json::parse(bytes.substr(8, length), "its header", "the header");
  const std::string_view data = bytes.substr(8 + length);

  Safetensors file;
  const std::string metadata = "__metadata__";
  if (header.has(metadata)) {
    for (const std::string& key : header[metadata].keys())
      file.metadata[key] = header[metadata][key].text();
  }
  admit(file.metadata);
  for (const std::string& key : header.keys()) {
    if (key != metadata) file.tensors.emplace(key, tensor_of(header[key], data));
  }
  require_tiling(file, data);
  return file;
}

}  // namespace voxact::detail
