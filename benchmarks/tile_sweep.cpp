// Times every compiled tile on the layers of a U-Net and some others, beside the planner's choice:
// the data that the costs in src/ops/tiles_sm*.h are fitted to. Prints CSV.
//
//   voxact_tile_sweep wgmma|mma_sync float16|float32|tf32 COORDINATES...
//
// Each file holds raw int32 rows (batch, x, y, z), as numpy's `tofile` writes them.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "core/backend.h"
#include "core/checks.h"
#include "maps/checked_map.h"
#include "ops/conv_plan.h"
#include "ops/convolution.h"
#include "voxact/voxact.h"

namespace {

using namespace voxact;
using namespace voxact::detail;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError(cudaGetErrorString(status));
}

struct Layer {
  int level;  ///< Of the input, in halvings.
  KernelShape shape;
  int in;
  int out;
};

std::vector<Layer> layers() {
  const KernelShape down{.size = 2, .stride = 2};
  const KernelShape up{.size = 2, .stride = 2, .transposed = true};
  return {{0, {}, 32, 32},           {0, {}, 64, 64},    {0, {}, 128, 128},
          {0, {}, 256, 256},         {0, {}, 96, 96},    {0, {}, 128, 96},
          {0, {.size = 1}, 128, 96}, {0, down, 32, 32},  {1, up, 96, 96},
          {1, {}, 96, 96},           {2, {}, 64, 64},    {2, {}, 192, 128},
          {3, {}, 128, 128},         {3, {}, 384, 256},  {3, {.size = 1}, 384, 256},
          {4, {}, 256, 256},         {4, up, 256, 256},  {0, {}, 4, 32},
          {0, {}, 96, 19},           {0, {}, 384, 384},  {0, {}, 16, 16},
          {0, {}, 36, 36},           {0, {}, 54, 54},    {0, {}, 108, 108},
          {1, {}, 252, 252},         {1, {}, 192, 192},  {2, {}, 384, 384},
          {2, {}, 512, 512},         {3, {}, 1024, 1024}};
}

class Sweep {
 public:
  Sweep(Path path, DType dtype, bool tf32) : path_(path), dtype_(dtype), tf32_(tf32) {
    check(cudaStreamCreate(&stream_));
    context_ = {.device = Device::cuda(), .stream = stream_};
    backend_ = make_backend(context_);
    // Tensors repeat this block, whose length shares no factor with a row's.
    constexpr int kElements = 1'000'003;
    noise_.resize(std::size_t{kElements} * size_of(dtype));
    std::mt19937 generator;
    std::normal_distribution<float> normal;
    for (int i = 0; i < kElements; ++i)
      Matrix{noise_.data(), dtype, 1}.store(i, 0, normal(generator));
  }

  void run(const std::filesystem::path& file) {
    std::vector<std::int32_t> rows(std::filesystem::file_size(file) / sizeof(std::int32_t));
    std::ifstream(file, std::ios::binary)
        .read(reinterpret_cast<char*>(rows.data()), std::ssize(rows) * std::streamsize{4});
    const auto on_device = backend_->to_device(rows);
    const TensorView view = make_view(on_device.data(), {std::ssize(rows) / 4, 4}, context_.device);
    std::vector<CoordinateMap> levels{insert_coordinates(view, 1, context_).map()};
    while (levels.size() < 5)
      levels.push_back(output_coordinates(levels.back(), {.stride = 2}, context_));
    for (const Layer& layer : layers()) run(file.stem().string(), levels[layer.level], layer);
  }

 private:
  Buffer<std::byte> random(std::int64_t elements) {
    auto buffer = backend_->allocate<std::byte>(elements * size_of(dtype_));
    for (std::int64_t at = 0; at < buffer.size(); at += std::ssize(noise_)) {
      backend_->upload(buffer.data() + at, noise_.data(),
                       std::min(std::ssize(noise_), buffer.size() - at));
    }
    return buffer;
  }

  void run(const std::string& cloud, const CoordinateMap& input, const Layer& layer) {
    const CoordinateMap output = output_coordinates(input, layer.shape, context_);
    const std::int64_t inputs = input.fetch_rows(context_);
    const std::int64_t rows = output.fetch_rows(context_);
    const VerifiedMap map = kernel_map(input, output, layer.shape, context_);
    const auto features = random(inputs * layer.in);
    const auto weights = random(std::int64_t{map.volume()} * layer.in * layer.out);
    const auto out = random(rows * layer.out);
    const Device device = context_.device;
    const Convolution conv{
        .features = make_view(features.data(), dtype_, {inputs, layer.in}, device),
        .weights = make_view(weights.data(), dtype_, {map.volume(), layer.in, layer.out}, device),
        .out = make_view(out.data(), dtype_, {rows, layer.out}, device),
        .path = path_,
        .allow_tf32 = tf32_};
    Context checked = context_;
    checked.verification = Verification::kFull;
    // All tiles give the same bits, which the tests hold them to.
    convolve(map, conv, checked);
    const Density density = CheckedMap::of(map).density().value_or(Density{});
    const Tile planned =
        plan_conv({dtype_, rows, map.volume(), layer.in, layer.out, path_, 1, density},
                  backend_->traits())
            .tile;

    for (const Tile& tile : tiles_of(path_, dtype_)) {
      const bool ill_fitting = tile.columns >= 2 * layer.out || tile.columns * 8 < layer.out ||
                               (tile.depth_bytes == 32 && layer.in > 16);
      if (ill_fitting && tile != planned) continue;
      std::cout << cloud << ',' << layer.level << ',' << rows << ',' << map.volume() << ','
                << density.mean << ',' << density.most << ',' << layer.in << ',' << layer.out << ','
                << tile.groups << ',' << tile.columns << ',' << tile.depth_bytes << ','
                << tile.stages << ',' << tile.stages_per_round << ',' << static_cast<int>(tile.kind)
                << ',' << (tile == planned) << ','
                << microseconds([&] { convolve_with_tile(map, conv, tile, context_); }) << '\n';
    }
  }

  /// The median over replays of a graph of several launches.
  double microseconds(const std::function<void()>& launch) {
    constexpr int kLaunches = 5;
    launch();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < kLaunches; ++i) launch();
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&replay, graph, 0));
    std::array<cudaEvent_t, 5> events = {};
    for (cudaEvent_t& event : events) check(cudaEventCreate(&event));
    for (cudaEvent_t event : events) {
      check(cudaGraphLaunch(replay, stream_));
      check(cudaEventRecord(event, stream_));
    }
    check(cudaStreamSynchronize(stream_));
    std::array<float, 4> times = {};
    for (std::size_t i = 0; i < times.size(); ++i)
      check(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
    for (cudaEvent_t event : events) check(cudaEventDestroy(event));
    check(cudaGraphExecDestroy(replay));
    check(cudaGraphDestroy(graph));
    std::ranges::nth_element(times, times.begin() + 2);
    return times[2] * 1000.0 / kLaunches;
  }

  Path path_;
  DType dtype_;
  bool tf32_;
  cudaStream_t stream_ = nullptr;
  Context context_;
  std::unique_ptr<Backend> backend_;
  std::vector<std::byte> noise_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view path = argc > 3 ? argv[1] : "";
  const std::string_view type = argc > 3 ? argv[2] : "";
  if ((path != "wgmma" && path != "mma_sync") ||
      (type != "float16" && type != "float32" && type != "tf32")) {
    throw InvalidArgument(
        "usage: voxact_tile_sweep wgmma|mma_sync float16|float32|tf32 COORDINATES...");
  }
  Sweep sweep(path == "wgmma" ? Path::kWgmma : Path::kMmaSync,
              type == "float16" ? DType::kFloat16 : DType::kFloat32, type == "tf32");
  std::cout << "cloud,level,rows,volume,mean_offsets,most_offsets,in,out,groups,columns,depth_"
               "bytes,stages,stages_per_round,kind,planned,us\n";
  for (int file = 3; file < argc; ++file) sweep.run(argv[file]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
