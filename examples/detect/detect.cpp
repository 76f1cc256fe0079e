// Finds boxes in LiDAR scans with the model that centerpoint.py exports: detect MODEL CLOUD...
// One graph goes from the points to the heat maps. Only the decoding of boxes is done here.
#include <voxact/voxact.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr float kReach = 54;  // In metres from the sensor, as in centerpoint.py.
constexpr float kLeastScore = 0.1F;
constexpr std::size_t kMostBoxes = 50;
constexpr std::array kClasses{"car", "pedestrian", "cyclist"};

/// One of the model's results, which is [1, channels, y, x].
class Maps {
 public:
  Maps(const voxact::Output& output, std::size_t channels) : shape_(output.shape) {
    if (shape_.size() != 4 || shape_[1] != static_cast<std::int64_t>(channels) ||
        output.features.dtype != voxact::DType::kFloat32) {
      throw std::runtime_error("the model does not give the maps that centerpoint.py does");
    }
    values_ = static_cast<const float*>(output.features.data);
  }

  [[nodiscard]] int height() const { return static_cast<int>(shape_[2]); }
  [[nodiscard]] int width() const { return static_cast<int>(shape_[3]); }
  [[nodiscard]] float at(int channel, int y, int x) const {
    return values_[(channel * shape_[2] + y) * shape_[3] + x];
  }

  /// Whether no neighbouring cell has a higher value.
  [[nodiscard]] bool peaks_at(int channel, int y, int x) const {
    for (int row = std::max(y - 1, 0); row < std::min(y + 2, height()); ++row) {
      for (int column = std::max(x - 1, 0); column < std::min(x + 2, width()); ++column) {
        if (at(channel, row, column) > at(channel, y, x)) return false;
      }
    }
    return true;
  }

 private:
  std::vector<std::int64_t> shape_;
  const float* values_;
};

struct Box {
  int label;
  float score;
  std::array<float, 3> centre;
  std::array<float, 3> size;
  float yaw;
};

/// A box for each peak of the heat maps, the best first.
std::vector<Box> decode(const Maps& heat, const Maps& parameters) {
  const float cell = 2 * kReach / static_cast<float>(heat.width());
  std::vector<Box> boxes;
  for (int label = 0; label < std::ssize(kClasses); ++label) {
    for (int y = 0; y < heat.height(); ++y) {
      for (int x = 0; x < heat.width(); ++x) {
        if (heat.at(label, y, x) < kLeastScore || !heat.peaks_at(label, y, x)) continue;
        const auto own = [&](int channel) { return parameters.at(channel, y, x); };
        boxes.push_back({.label = label,
                         .score = heat.at(label, y, x),
                         .centre = {(static_cast<float>(x) + own(0)) * cell - kReach,
                                    (static_cast<float>(y) + own(1)) * cell - kReach, own(2)},
                         .size = {std::exp(own(3)), std::exp(own(4)), std::exp(own(5))},
                         .yaw = std::atan2(own(7), own(6))});
      }
    }
  }
  std::ranges::sort(boxes, std::greater(), &Box::score);
  boxes.resize(std::min(boxes.size(), kMostBoxes));
  return boxes;
}

/// Row-major [points, 4].
std::vector<float> read_points(const std::string& path) {
  const voxact::PointCloud cloud = voxact::read_cloud(path);
  const std::optional<std::size_t> intensity = cloud.find("intensity");
  if (!intensity) throw std::runtime_error(path + " has no intensity");
  std::vector<float> points;
  for (std::size_t first = 0; first < cloud.values.size(); first += cloud.fields.size()) {
    for (const std::size_t field : std::array<std::size_t, 4>{0, 1, 2, *intensity})
      points.push_back(static_cast<float>(cloud.values[first + field]));
  }
  return points;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) {
    std::cerr << "usage: detect MODEL CLOUD...\n";
    return 2;
  }
  const voxact::Model model = voxact::Model::load(arguments[1]);
  const bool has_gpu = voxact::cuda_device_count() > 0;
  voxact::Session session(model, {{has_gpu ? voxact::Device::cuda() : voxact::Device::cpu()}});

  std::cout << std::fixed << std::setprecision(4) << "scan class score x y z dx dy dz yaw\n";
  for (int at = 2; at < count; ++at) {
    const std::vector<float> points = read_points(arguments[at]);
    const std::int64_t rows = std::ssize(points) / 4;
    const std::vector<int> samples(rows, 0);
    // The points are on the CPU, so the results come back to it.
    const std::vector<voxact::Output> outputs = session.run(
        voxact::make_view(samples.data(), {rows, 1}), voxact::make_view(points.data(), {rows, 4}));

    for (const Box& box : decode({outputs.at(0), kClasses.size()}, {outputs.at(1), 8})) {
      std::cout << at - 2 << ' ' << kClasses[box.label] << ' ' << box.score;
      for (const float value : box.centre) std::cout << ' ' << value;
      for (const float value : box.size) std::cout << ' ' << value;
      std::cout << ' ' << box.yaw << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
