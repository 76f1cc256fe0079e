#include "cli/preview.h"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_easy_font.h>
#include <stb_image_write.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "io/names.h"
#include "io/palette.h"
#include "io/stamp.h"
#include "voxact/error.h"

namespace voxact::cli {
namespace {

using namespace detail;

constexpr std::int64_t kMostPoints = 500'000;
constexpr int kWidth = 1200;
constexpr int kHeight = 675;

/// Across the picture, up it, and towards the viewer.
using Seen = std::array<double, 3>;

Seen seen(const double* point) {
  constexpr double kTurn = 0.5;
  constexpr double kTilt = 0.75;
  const double away = point[0] * std::sin(kTurn) + point[1] * std::cos(kTurn);
  return {point[0] * std::cos(kTurn) - point[1] * std::sin(kTurn),
          away * std::sin(kTilt) + point[2] * std::cos(kTilt),
          point[2] * std::sin(kTilt) - away * std::cos(kTilt)};
}

/// Leaves out the furthest 2% at each end, which in a scan lie far from the rest.
std::pair<double, double> centre_and_extent(const std::vector<Seen>& points, int axis) {
  if (points.empty()) return {0, 0};
  std::vector<double> values(points.size());
  std::ranges::transform(points, values.begin(), [&](const Seen& point) { return point[axis]; });
  const auto at = [&](std::int64_t rank) {
    std::ranges::nth_element(values, values.begin() + rank);
    return values[rank];
  };
  const double low = at(std::ssize(values) / 50);
  const double high = at(std::ssize(values) - 1 - std::ssize(values) / 50);
  return {(low + high) / 2, high - low};
}

struct Picture {
  std::vector<Colour> pixels = std::vector<Colour>(std::size_t{kWidth} * kHeight, {18, 18, 24});
  std::vector<double> nearness = std::vector<double>(pixels.size(), -HUGE_VAL);

  void fill(double left, double top, double width, double height, Colour colour,
            double near = HUGE_VAL) {
    if (!(left > -width && left < kWidth && top > -height && top < kHeight)) return;
    const auto within = [](double at, double limit) {
      return static_cast<int>(std::clamp(at, 0.0, limit));
    };
    for (int y = within(top, kHeight); y < within(top + height, kHeight); ++y) {
      for (int x = within(left, kWidth); x < within(left + width, kWidth); ++x) {
        if (near < nearness[y * kWidth + x]) continue;
        nearness[y * kWidth + x] = near;
        pixels[y * kWidth + x] = colour;
      }
    }
  }

  void write(double left, double top, std::string words) {
    // stb draws letters as rectangles, each four corners of four values.
    std::vector<std::array<float, 16>> strokes(1024);
    stb_easy_font_spacing(0);
    strokes.resize(stb_easy_font_print(0, 0, words.data(), nullptr, strokes.data(),
                                       static_cast<int>(strokes.size() * sizeof strokes[0])));
    for (const auto& corners : strokes) {
      fill(left + 2 * corners[0], top + 2 * corners[1], 2 * (corners[8] - corners[0]),
           2 * (corners[9] - corners[1]), {235, 235, 235});
    }
  }
};

/// The font has only ASCII. A name that is escaped or cut short follows its number.
std::string caption(std::int32_t label, const std::vector<std::string>& classes) {
  constexpr std::size_t kLongest = 40;
  if (label < 0) return "no label";
  if (classes.empty()) return std::to_string(label);
  std::string name = for_a_file(classes[label]);
  if (name == classes[label] && name.size() <= kLongest) return name;
  return (std::to_string(label) + ' ' + name).substr(0, kLongest);
}

std::string big_endian(std::size_t value) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

/// In a text chunk before the last chunk. A chunk is a length, a kind, data and a checksum.
std::string with_stamp(std::string png) {
  constexpr std::size_t kLastChunk = 12;
  const std::string chunk = std::string("tEXtComment") + '\0' + std::string(kBlankStamp);
  const std::size_t start = png.size() - kLastChunk + 4;
  png.insert(start - 4, big_endian(chunk.size() - 4) + chunk + big_endian(0));
  png = stamped(std::move(png));
  const uLong sum = crc32_z(0, reinterpret_cast<const Bytef*>(&png[start]), chunk.size());
  return png.replace(start + chunk.size(), 4, big_endian(sum));
}

}  // namespace

Preview::Preview(std::int64_t points) : step_(1 + points / kMostPoints) {}

void Preview::add(std::span<const std::int32_t> labels) {
  for (const std::int32_t label : labels) {
    if (next_++ % step_ == 0) labels_.push_back(label);
  }
}

std::string Preview::as_png(CloudReader& cloud, const std::vector<std::string>& classes) const {
  std::vector<Seen> points;
  std::vector<std::int32_t> labels;
  points.reserve(labels_.size());
  cloud.seek(0);
  for (std::int64_t point = 0; point < cloud.points();) {
    const PointCloud part = cloud.read();
    for (std::size_t at = 0; at < part.values.size(); at += part.fields.size(), ++point) {
      if (point % step_ != 0) continue;
      const Seen place = seen(&part.values[at]);
      if (!std::isfinite(place[0] + place[1] + place[2])) continue;
      points.push_back(place);
      labels.push_back(labels_[point / step_]);
    }
  }
  const auto [middle, across] = centre_and_extent(points, 0);
  const auto [level, up] = centre_and_extent(points, 1);
  const double scale = 0.9 / std::max({across / kWidth, up / kHeight, 1e-30});
  const double dot = points.size() < 5000 ? 5 : 2;

  Picture picture;
  for (std::size_t at = 0; at < points.size(); ++at) {
    picture.fill(kWidth / 2.0 + (points[at][0] - middle) * scale,
                 kHeight / 2.0 - (points[at][1] - level) * scale, dot, dot, colour_of(labels[at]),
                 points[at][2]);
  }
  double top = 12;
  for (const std::int32_t label : std::set(labels.begin(), labels.end())) {
    picture.fill(12, top, 14, 14, colour_of(label));
    picture.write(34, top, caption(label, classes));
    top += 22;
  }

  std::string bytes;
  const auto keep = [](void* into, void* data, int size) {
    static_cast<std::string*>(into)->append(static_cast<const char*>(data), size);
  };
  // Dots on a flat ground compress best with no filter.
  stbi_write_force_png_filter = 0;
  if (stbi_write_png_to_func(keep, &bytes, kWidth, kHeight, 3, picture.pixels.data(), 0) == 0) {
    throw OutOfMemory("there is not enough memory for the preview");
  }
  return with_stamp(std::move(bytes));
}

}  // namespace voxact::cli
