#include "runtime/self_test.h"

#include "core/checks.h"
#include "ops/conv_plan.h"
#include "ops/copy.h"
#include "voxact/voxelize.h"

namespace voxact::detail {
namespace {

constexpr int kRows = 300;
constexpr int kChannels = 16;

template <class Value>
OwnedTensor filled(DType dtype, std::initializer_list<std::int64_t> shape, Backend& backend,
                   const Value& value) {
  const OwnedTensor tensor = new_tensor(dtype, shape, backend);
  std::vector<std::byte> bytes(tensor.memory.size());
  for (std::int64_t at = 0; at < std::ssize(bytes) / size_of(dtype); ++at)
    Matrix{bytes.data(), dtype, 1}.store(at, 0, value(at));
  backend.upload(tensor.view.data, bytes.data(), bytes.size());
  return tensor;
}

/// Rows along a line, with features of 0 to 4 and weights of 1: every dtype holds the sums exactly.
std::string problem_with(Path path, DType dtype, Backend& backend) {
  const auto feature = [](std::int64_t row) { return row < 0 || row >= kRows ? 0 : row % 5; };
  const Context& context = backend.context();
  const OwnedTensor line =
      filled(DType::kInt32, {kRows, 4}, backend, [](auto at) { return at % 4 == 1 ? at / 4 : 0; });
  const OwnedTensor in =
      filled(dtype, {kRows, kChannels}, backend, [&](auto at) { return feature(at / kChannels); });
  const OwnedTensor weights =
      filled(dtype, {27, kChannels, kChannels}, backend, [](auto) { return 1; });
  const OwnedTensor out = new_tensor(dtype, {kRows, kChannels}, backend);
  const CoordinateMap sites = insert_coordinates(line.view, 1, context).map();
  convolve(kernel_map(sites, sites, {}, context),
           {.features = in.view, .weights = weights.view, .out = out.view, .path = path}, context);
  const std::vector<std::byte> sums = backend.fetch_all(out.memory);
  for (int at = 0; at < kRows * kChannels; ++at) {
    const int row = at / kChannels;
    const auto found = ConstMatrix{sums.data(), dtype, 1}.load<double>(at);
    const auto right =
        static_cast<double>(kChannels * (feature(row - 1) + feature(row) + feature(row + 1)));
    if (found != right) return text("row ", row, " is ", found, ", not ", right);
  }
  return "";
}

}  // namespace

std::vector<PathTest> self_test(Device device) {
  const auto backend = make_backend({device});
  const DeviceTraits& traits = backend->traits();
  std::vector<PathTest> tests;
  const auto try_path = [&](bool present, Path path, int widest) {
    for (const DType dtype :
         {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
      if (!present || size_of(dtype) > widest) continue;
      try {
        tests.push_back({path, dtype, problem_with(path, dtype, *backend)});
      } catch (const Error& error) {
        tests.push_back({path, dtype, error.what()});
      }
    }
  };
  try_path(traits.has_wgmma, Path::kWgmma, 4);
  try_path(traits.has_mma_sync, Path::kMmaSync, 4);
  try_path(!traits.is_gpu, Path::kCpu, 8);
  try_path(true, Path::kDirect, 8);
  try_path(true, Path::kFallback, 8);
  return tests;
}

}  // namespace voxact::detail
