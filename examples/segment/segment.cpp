// Labels clouds with an exported model, and counts each class: segment MODEL CLOUD...
#include <voxact/voxact.h>

#include <iostream>
#include <map>
#include <string>

int main(int count, char** arguments) try {
  if (count < 3) {
    std::cerr << "usage: segment MODEL CLOUD...\n";
    return 2;
  }
  const voxact::Model model = voxact::Model::load(arguments[1]);
  const std::vector<std::string>& classes = model.info().classes;
  const bool has_gpu = voxact::cuda_device_count() > 0;
  voxact::Session session(model, {{has_gpu ? voxact::Device::cuda() : voxact::Device::cpu()}});

  for (int at = 2; at < count; ++at) {
    std::map<int, int> points;
    for (const int label : session.label(voxact::read_cloud(arguments[at]))) ++points[label];
    for (const auto& [label, total] : points) {
      const bool named = label >= 0 && !classes.empty();
      std::cout << (named ? classes[label] : std::to_string(label)) << ": " << total << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
