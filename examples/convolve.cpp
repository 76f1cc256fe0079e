// Convolves three points with a kernel of ones, on the CPU.
#include <voxact/voxact.h>

#include <iostream>
#include <vector>

int main() try {
  using voxact::make_view;
  const voxact::Context context;

  const std::vector<int> coordinates{0, 0, 0, 0, /**/ 0, 1, 0, 0, /**/ 0, 3, 0, 0};
  const voxact::CoordinateMap sites =
      voxact::insert_coordinates(make_view(coordinates.data(), {3, 4}), 1, context).map();
  const voxact::VerifiedMap map = voxact::kernel_map(sites, sites, {.size = 3}, context);

  const std::vector<float> features{1, 10, 100};
  const std::vector<float> weights(27, 1);
  std::vector<float> out(3);
  const voxact::PathChoice choice =
      voxact::convolve(map,
                       {.features = make_view(features.data(), {3, 1}),
                        .weights = make_view(weights.data(), {27, 1, 1}),
                        .out = make_view(out.data(), {3, 1})},
                       context);

  std::cout << out[0] << ' ' << out[1] << ' ' << out[2] << " on the "
            << voxact::path_name(choice.path) << " path, as " << choice.reason << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
