// The parts of a LAS or LAZ file, for its reader and its writer.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

namespace voxact::detail {

/// Where the header's values lie.
namespace las_at {
inline constexpr int kEncoding = 6;
inline constexpr int kMajor = 24;
inline constexpr int kMinor = 25;
inline constexpr int kSoftware = 58;
inline constexpr int kHeaderSize = 94;
inline constexpr int kPoints = 96;
inline constexpr int kRecordCount = 100;
inline constexpr int kFormat = 104;
inline constexpr int kPointSize = 105;
inline constexpr int kLegacyCount = 107;
inline constexpr int kScales = 131;
inline constexpr int kOffsets = 155;
inline constexpr int kBox = 179;
inline constexpr int kWaveforms = 227;
inline constexpr int kExtended = 235;
inline constexpr int kExtendedCount = 243;
inline constexpr int kCount = 247;
inline constexpr int kCountsByReturn = 255;
}  // namespace las_at

/// Offsets in bytes; 0 for a field that the format lacks.
struct PointFormat {
  int size;
  int time;
  int colour;
  int infrared;
  int waveform;
};

inline constexpr auto kPointFormats = std::to_array<PointFormat>({{20, 0, 0, 0, 0},
                                                                  {28, 20, 0, 0, 0},
                                                                  {26, 0, 20, 0, 0},
                                                                  {34, 20, 28, 0, 0},
                                                                  {57, 20, 0, 0, 28},
                                                                  {63, 20, 28, 0, 34},
                                                                  {30, 22, 0, 0, 0},
                                                                  {36, 22, 30, 0, 0},
                                                                  {38, 22, 30, 36, 0},
                                                                  {59, 22, 0, 0, 30},
                                                                  {67, 22, 30, 36, 38}});
inline constexpr int kFirstWideFormat = 6;
/// In the header's format, for LAZ.
inline constexpr int kCompressedBit = 128;
/// For each minor version. Some writers of 1.3 keep the header of 1.2.
inline constexpr std::array kLeastHeader{227, 227, 227, 227, 375, 393};

/// A variable-length record, before the points or extended.
struct LasRecord {
  static constexpr int kLengthAt = 20;

  std::string head;
  Bytes body;
  std::int64_t at = -1;  ///< In the file that it came from.

  /// One for before the points.
  static LasRecord of(std::string_view user, int number, std::string body);

  [[nodiscard]] std::string_view user() const;
  [[nodiscard]] int number() const { return number_at<std::uint16_t>(head, 18); }
  [[nodiscard]] bool describes_fields() const { return user() == "LASF_Spec" && number() == 4; }
  [[nodiscard]] bool describes_laz() const {
    return user() == "laszip encoded" && number() == 22204;
  }
};

struct LasFile {
  std::string header;
  int format = 0;
  bool compressed = false;
  std::vector<LasRecord> records = {};
  /// What a writer put between those and the points.
  Bytes gap = Bytes();
  /// Waveforms that follow the points and are not one of `extended`.
  Bytes waveforms = Bytes();
  std::vector<LasRecord> extended = {};

  [[nodiscard]] int minor() const { return number_at<std::uint8_t>(header, las_at::kMinor); }
  [[nodiscard]] bool has_waveform_address() const {
    return minor() >= 3 && header.size() >= las_at::kWaveforms + 8;
  }
  [[nodiscard]] CloudBox box() const;
};

Field classification_field(int format);

/// Adds the extra fields that `record` describes from byte `at` of a point, and returns their end.
std::int64_t add_extra_fields(const LasRecord& record, std::int64_t at, Layout& layout);

/// The description of an extra field, and that of bytes of no stated meaning.
std::string describe_field(std::string_view name, Scalar type);
std::string describe_bytes(std::string_view name, int count);

/// Any other cloud as LAS 1.4. It reads all of `source` once, for its box and its fields' ranges.
Source as_las(const Source& source);

}  // namespace voxact::detail
