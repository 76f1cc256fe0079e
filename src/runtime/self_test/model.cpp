#include <sys/mman.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/checks.h"
#include "runtime/self_test/trials.h"
#include "voxact/model.h"

namespace voxact::detail {
namespace {

constexpr int kChannels = 16;

// A small U-Net on points.
constexpr std::string_view kUNet = R"({
"dimension": 3, "channels": 16, "dtype": "float32", "outputs": [15, 16], "nodes": [
  {"op": "points", "inputs": []},
  {"op": "voxelize", "inputs": [0], "stride": [1, 1, 1]},
  {"op": "after", "inputs": [1], "kernel": {"region": "cube", "size": [2], "stride": [2],
   "dilation": [1], "offsets": [], "transposed": false, "generative": false}},
  {"op": "samples", "inputs": []},
  {"op": "input", "inputs": []},
  {"op": "scatter", "inputs": [4, 0, 1], "match": "cell", "reduction": "mean"},
  {"op": "conv", "inputs": [5, 1, 1], "groups": 1, "weight": "fine", "kernel": {"region": "cube",
   "size": [3], "stride": [1], "dilation": [1], "offsets": [], "transposed": false,
   "generative": false}},
  {"op": "relu", "inputs": [6], "parameters": [0.25]},
  {"op": "pool", "inputs": [7, 1, 2], "reduction": "max", "kernel": {"region": "cube", "size": [2],
   "stride": [2], "dilation": [1], "offsets": [], "transposed": false, "generative": false}},
  {"op": "instance_norm", "inputs": [8], "parameters": [1]},
  {"op": "gelu", "inputs": [9]},
  {"op": "conv", "inputs": [10, 2, 1], "groups": 1, "weight": "up", "kernel": {"region": "cube",
   "size": [2], "stride": [2], "dilation": [1], "offsets": [], "transposed": true,
   "generative": false}},
  {"op": "add", "inputs": [11, 7]},
  {"op": "log_softmax", "inputs": [12]},
  {"op": "cat", "inputs": [13, 5]},
  {"op": "gather", "inputs": [14, 1, 0], "match": "cell", "reduction": "sum"},
  {"op": "scatter", "inputs": [7, 1, 3], "match": "sample", "reduction": "mean"}]})";

// Rows are chosen by an input channel, which is the same number in every dtype.
constexpr std::string_view kChoicesAndGrids = R"({
"dimension": 3, "channels": 16, "dtype": "float32", "outputs": [14, 15, 20], "nodes": [
  {"op": "points", "inputs": []},
  {"op": "voxelize", "inputs": [0], "stride": [1, 1, 1]},
  {"op": "input", "inputs": []},
  {"op": "scatter", "inputs": [2, 0, 1], "match": "cell", "reduction": "first"},
  {"op": "columns", "inputs": [3], "first": 0, "count": 1},
  {"op": "relu", "inputs": [4], "parameters": [0]},
  {"op": "select", "inputs": [1, 5]},
  {"op": "batches", "inputs": [1]},
  {"op": "by_batch", "inputs": [7], "numbers": [30, 20]},
  {"op": "top", "inputs": [1, 4, 8], "largest": false},
  {"op": "union", "inputs": [9, 6]},
  {"op": "take", "inputs": [3, 1, 10]},
  {"op": "reduce", "inputs": [3, 1, 7], "reduction": "max"},
  {"op": "spread", "inputs": [12, 7, 10]},
  {"op": "add", "inputs": [11, 13]},
  {"op": "coordinates", "inputs": [10]},
  {"op": "grid", "inputs": [], "size": [11, 11, 11]},
  {"op": "dense", "inputs": [14, 10, 16], "size": [11, 11, 11], "origin": [-5, -5, -5],
   "spacing": [1, 1, 1], "order": [1, 2, 3, 0]},
  {"op": "grid", "inputs": [], "size": [2, 2, 2]},
  {"op": "resample", "inputs": [17, 16, 18], "reduction": "sum", "taps": [
    {"to": [0, 0, 1], "from": [0, 3, 6], "weights": [1, 0.5, 2]},
    {"to": [0, 0, 1, 1], "from": [1, 2, 8, 9]}, {"to": [0, 0, 1, 1], "from": [3, 4, 5, 6]}]},
  {"op": "dense", "inputs": [19, 18], "size": [2, 2, 2], "origin": [0, 0, 0],
   "spacing": [1, 1, 1], "order": [0, 1, 2, 3], "shape": [16, 2, 2, 2]}]})";

/// The name and the number of offsets of each convolution's weights.
using WeightList = std::initializer_list<std::pair<const char*, int>>;

/// In format 1, which needs no checksum.
std::string model_file(std::string_view graph, WeightList list) {
  nlohmann::json header;
  header["__metadata__"] = {{"voxact.version", "1"}, {"voxact.graph", graph}};
  std::vector<float> weights;
  for (const auto& [name, volume] : list) {
    const std::size_t first = weights.size();
    // Multiples of 1/64, which every dtype holds.
    for (int at = 0; at < volume * kChannels * kChannels; ++at)
      weights.push_back(static_cast<float>(at * at % 31 - 15) / 64);
    header[name] = {{"dtype", "F32"},
                    {"shape", {volume, kChannels, kChannels}},
                    {"data_offsets", {first * sizeof(float), weights.size() * sizeof(float)}}};
  }
  const std::string json = header.dump();
  const std::uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json +
         std::string(reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float));
}

/// Through a file in memory, since a robot's disk may be read-only.
Model load_model(const std::string& bytes, DType dtype) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fdopen(memfd_create("voxact", MFD_CLOEXEC), "w"), std::fclose);
  if (!file || std::fwrite(bytes.data(), bytes.size(), 1, file.get()) != 1 ||
      std::fflush(file.get()) != 0)
    throw Error("the model's file could not be made in memory");
  return Model::load(text("/proc/self/fd/", fileno(file.get())), {dtype});
}

void try_file(Bench& bench, const std::string& bytes) {
  bench.allow_roundings(4);
  Session session(load_model(bytes, bench.dtype()), {bench.context()});
  // The second cloud outgrows the first one's graph, and the third replays the second's.
  for (const std::int64_t count : {200, 1000, 700}) {
    const TensorView points = bench.points(count, 10);
    const std::vector<Output> outputs = session.run(points, bench.features({count, kChannels}));
    for (std::size_t at = 0; at < outputs.size(); ++at)
      bench.keep(text("output ", at, " for ", count, " points"), outputs[at].features);
  }
}

}  // namespace

void try_model(Bench& bench) { try_file(bench, model_file(kUNet, {{"fine", 27}, {"up", 8}})); }

void try_choices_and_grids(Bench& bench) { try_file(bench, model_file(kChoicesAndGrids, {})); }

}  // namespace voxact::detail
