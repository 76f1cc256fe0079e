#include "io/fields.h"

#include <gtest/gtest.h>

namespace voxact::test {
namespace {

PointCloud cloud_of(std::vector<std::string> fields) {
  return detail::with_xyz_first({"text", std::move(fields), {}});
}

TEST(Fields, AreFoundByTheUsualNameTheFilesOwnOrAnAlias) {
  const PointCloud cloud = cloud_of({"Remission", "Easting (m)", "y", "z", "red"});
  EXPECT_EQ(cloud.find("intensity"), 3);
  EXPECT_EQ(cloud.find("REMISSION"), 3);
  EXPECT_EQ(cloud.find("Easting (m)"), 0);
  EXPECT_EQ(cloud.find("easting"), 0);
  EXPECT_EQ(cloud.find("R"), 4);
  EXPECT_EQ(cloud.find("green"), std::nullopt);
}

TEST(Fields, AFieldOfThatNameWinsOverAnAlias) {
  EXPECT_EQ(cloud_of({"x", "y", "z", "intensity", "Reflectance"}).find("reflectance"), 4);
}

TEST(Fields, HeightIsZOnlyInAFileThatCallsItSo) {
  EXPECT_EQ(cloud_of({"x", "y", "Height"}).find("height"), 2);
  EXPECT_EQ(cloud_of({"x", "y", "z", "Height"}).find("height"), 3);
  EXPECT_EQ(cloud_of({"x", "y", "z"}).find("height"), std::nullopt);
}

}  // namespace
}  // namespace voxact::test
