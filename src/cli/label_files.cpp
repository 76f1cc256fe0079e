#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "cli/labelled.h"
#include "cli/names.h"
#include "cli/stamp.h"

namespace voxact::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
void append(std::string& bytes, const T* values, std::size_t count) {
  bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

}  // namespace

Colour colour_of(std::int32_t label) {
  if (label < 0) return {128, 128, 128};
  // Steps of the golden ratio keep each hue far from those just before it.
  const double hue = 6 * std::fmod(0.6 + label * std::numbers::phi, 1);
  const double saturation = label % 3 == 2 ? 0.45 : 0.8;
  const double value = label % 2 == 0 ? 255 : 215;
  Colour colour = {};
  for (int channel = 0; channel < 3; ++channel) {
    const double turn = std::fmod(5 - 2 * channel + hue, 6);
    colour[channel] = static_cast<std::uint8_t>(
        value * (1 - saturation * std::clamp(std::min(turn, 4 - turn), 0.0, 1.0)));
  }
  return colour;
}

std::string as_ply(const Labelled& result) {
  std::string bytes =
      "ply\nformat binary_little_endian 1.0\ncomment " + std::string(kBlankStamp) + '\n';
  for (std::size_t label = 0; label < result.classes.size(); ++label) {
    bytes +=
        "comment label " + std::to_string(label) + ' ' + for_a_file(result.classes[label]) + '\n';
  }
  bytes += "element vertex " + std::to_string(result.labels.size()) +
           "\nproperty double x\nproperty double y\nproperty double z\nproperty int label\n"
           "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n";
  for (std::size_t point = 0; point < result.labels.size(); ++point) {
    append(bytes, result.position(point), 3);
    append(bytes, &result.labels[point], 1);
    append(bytes, colour_of(result.labels[point]).data(), 3);
  }
  return stamped(std::move(bytes));
}

std::string as_npy(const Labelled& result) {
  constexpr std::uint16_t kHeaderBytes = 118;  // With the 10 before them, a multiple of 64.
  std::string header = "{'descr': '<i4', 'fortran_order': False, 'shape': (" +
                       std::to_string(result.labels.size()) + ",), } # " + std::string(kBlankStamp);
  header.resize(kHeaderBytes - 1, ' ');
  std::string bytes("\x93NUMPY\1\0", 8);
  append(bytes, &kHeaderBytes, 1);
  bytes += header + '\n';
  append(bytes, result.labels.data(), result.labels.size());
  return stamped(std::move(bytes));
}

}  // namespace voxact::cli
