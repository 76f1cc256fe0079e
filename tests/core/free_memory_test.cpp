#include "core/free_memory.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace voxact::test {
namespace {

using detail::free_host_memory;

/// A made-up /proc and /sys, with 8 MB available.
class FreeMemory : public ::testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 99999 kB\nMemAvailable:  8000 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = ::testing::TempDir() + "free-memory-" + std::to_string(getpid());
};

TEST_F(FreeMemory, IsWhatTheSystemHasWhereNoGroupHasALimit) {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(free_host_memory(root_), 8000 * 1024);
}

TEST_F(FreeMemory, FollowsTheTightestAncestorAndCountsCachedFilesAsFree) {
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "6000\n");
  write("sys/fs/cgroup/job/memory.max", "5000\n");
  write("sys/fs/cgroup/job/memory.current", "3000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 2300\ninactive_file 500\nactive_file 200\n");
  EXPECT_EQ(free_host_memory(root_), 2700);
  write("sys/fs/cgroup/job/step/memory.high", "1000\n");
  EXPECT_EQ(free_host_memory(root_), 1000);
}

TEST_F(FreeMemory, FindsTheFirstVersionsLimitAtAContainersRoot) {
  write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 400\n");
  EXPECT_EQ(free_host_memory(root_), 2400);
}

}  // namespace
}  // namespace voxact::test
