#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "io/file.h"
#include "io/output_file.h"
#include "voxact/cloud_output.h"

// LASzip 3.4.3 loses 72 bytes with each decoder, however that is closed.
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer looks for this name.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:liblaszip.so\n";
}

namespace voxact::test {
namespace {

namespace fs = std::filesystem;

/// More than two chunks of a LAZ, and than a block of any format.
constexpr std::int64_t kPoints = 180'000;

class Streaming : public testing::Test {
 protected:
  Streaming() { fs::create_directory(folder); }
  ~Streaming() override { fs::remove_all(folder); }

  fs::path save(const std::string& name, const std::string& bytes) {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  /// Point i is (i, i + 1, i + 2), and `after` follows it.
  static std::string floats(std::int64_t points, const std::string& after = "") {
    std::string bytes;
    for (std::int64_t point = 0; point < points; ++point) {
      for (int axis = 0; axis < 3; ++axis)
        detail::set_number<float>(bytes, bytes.size(), point + axis);
      bytes += after;
    }
    return bytes;
  }

  fs::path npy(std::int64_t points) {
    return save("a.npy", detail::npy_header("<f4", {points, 3}) + floats(points));
  }

  fs::path relabelled(const std::string& name) {
    LabelWriter writer(CloudReader(npy(kPoints)), folder / name);
    writer.write(std::vector<std::int32_t>(7));
    writer.write(std::vector<std::int32_t>(kPoints - 7));
    writer.commit();
    return folder / name;
  }

  static void expect_parts_in_any_order(const fs::path& path) {
    CloudReader reader(path);
    EXPECT_EQ(reader.points(), kPoints);
    EXPECT_EQ(reader.held_bytes(), 0);
    for (const std::int64_t first : {100'000, 49'999, 0, 179'999, 50'000}) {
      reader.seek(first);
      const PointCloud part = reader.read(3);
      ASSERT_EQ(part.points(), std::min<std::int64_t>(3, kPoints - first));
      for (std::int64_t at = 0; at < part.points(); ++at)
        EXPECT_NEAR(part.values[at * part.fields.size() + 2], first + at + 2, 1e-6);
    }
    reader.seek(0);
    std::vector<double> values;
    for (PointCloud part = reader.read(); part.points() > 0; part = reader.read()) {
      EXPECT_LT(part.points(), kPoints);
      values.insert(values.end(), part.values.begin(), part.values.end());
    }
    EXPECT_TRUE(values == read_cloud(path).values);
  }

  [[nodiscard]] auto files() const { return std::distance(fs::directory_iterator(folder), {}); }

  const fs::path folder = fs::temp_directory_path() / detail::text("voxact-streaming-", getpid());
};

TEST_F(Streaming, EveryWrittenFormatIsReadInPartsInAnyOrder) {
  for (const char* const name : {"a.ply", "a.las", "a.laz"}) {
    SCOPED_TRACE(name);
    expect_parts_in_any_order(relabelled(name));
  }
}

TEST_F(Streaming, SoAreVerticesWithLists) {
  const std::string header =
      detail::text("ply\nformat binary_little_endian 1.0\nelement vertex ", kPoints,
                   "\nproperty float x\nproperty float y\nproperty float z\nproperty list uchar "
                   "uchar views\nend_header\n");
  expect_parts_in_any_order(save("a.ply", header + floats(kPoints, "\2ab")));
}

TEST_F(Streaming, SoIsAnArrayInFortranOrder) {
  std::string bytes = detail::npy_header("<f4", {kPoints, 3});
  bytes.replace(bytes.find("False"), 5, "True ");
  for (std::int64_t at = 0; at < 3 * kPoints; ++at)
    detail::set_number<float>(bytes, bytes.size(), at % kPoints + at / kPoints);
  expect_parts_in_any_order(save("a.npy", bytes));
}

TEST_F(Streaming, OnlyLasStatesABox) {
  EXPECT_FALSE(CloudReader(npy(1)).stated_box());
  const CloudBox box = CloudReader(relabelled("a.las")).stated_box().value_or(CloudBox());
  EXPECT_NEAR(box.low[1], 1, 1e-6);
  EXPECT_NEAR(box.high[2], kPoints + 1, 1e-6);
}

TEST_F(Streaming, AFileThatChangesIsRefused) {
  CloudReader reader(npy(5));
  npy(6);
  EXPECT_THROW(reader.read(), InvalidArgument);
}

TEST_F(Streaming, TooFewOrTooManyLabelsLeaveNoFile) {
  const CloudReader reader(npy(5));
  for (const int count : {4, 6}) {
    LabelWriter writer(reader, folder / "a.ply");
    EXPECT_THROW((writer.write(std::vector<std::int32_t>(count)), writer.finish()),
                 InvalidArgument);
    EXPECT_THROW(writer.commit(), InvalidArgument);
  }
  EXPECT_EQ(files(), 1);
}

TEST_F(Streaming, ScoresComeInAnyOrderAndTheRestAreNaN) {
  const std::vector<double> scores{1, 2, 3, 4, 5, 6};
  ScoreWriter writer(folder / "a.npy", 3, 3, DType::kFloat16);
  writer.write(std::vector<std::int64_t>{2, 0}, make_view(scores.data(), {2, 3}));
  EXPECT_FALSE(fs::exists(folder / "a.npy"));
  writer.commit();
  std::vector<double> values = read_cloud(folder / "a.npy").values;
  std::ranges::replace_if(values, [](double x) { return std::isnan(x); }, -1);
  EXPECT_EQ(values, (std::vector<double>{4, 5, 6, -1, -1, -1, 1, 2, 3}));
}

}  // namespace
}  // namespace voxact::test
