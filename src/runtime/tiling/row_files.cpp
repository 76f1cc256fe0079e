#include "runtime/tiling/row_files.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/checks.h"

namespace voxact::detail {
namespace {

[[noreturn]] void fail(const char* verb, const std::filesystem::path& file) {
  throw Error(
      text("cannot ", verb, ' ', file.string(), ": ", std::generic_category().message(errno)));
}

}  // namespace

void RowFiles::append(std::int64_t file, std::span<const double> rows) {
  constexpr std::size_t kMostWaiting = 1 << 22;
  std::vector<double>& own = waiting_[file];
  own.insert(own.end(), rows.begin(), rows.end());
  bytes_ += rows.size_bytes();
  if (bytes_ >= kMostWaiting) flush();
}

void RowFiles::flush() {
  for (const auto& [number, rows] : waiting_) {
    const std::filesystem::path file = folder_ / std::to_string(number);
    std::ofstream stream(file, std::ios::binary | std::ios::app);
    stream.write(reinterpret_cast<const char*>(rows.data()),
                 static_cast<std::streamsize>(std::span(rows).size_bytes()));
    stream.close();
    if (!stream) fail("write", file);
  }
  waiting_.clear();
  bytes_ = 0;
}

void read_rows(const std::filesystem::path& file, int width, const Shelf::Visitor& visit) {
  constexpr std::size_t kPartValues = 1 << 15;
  std::vector<double> part((1 + kPartValues / width) * width);
  std::ifstream stream(file, std::ios::binary);
  while (!stream.eof()) {
    stream.read(reinterpret_cast<char*>(part.data()),
                static_cast<std::streamsize>(std::span(part).size_bytes()));
    if (!stream && !stream.eof()) fail("read", file);
    const auto bytes = static_cast<std::size_t>(stream.gcount());
    if (bytes % (width * sizeof(double)) != 0) throw Error(file.string() + " is cut short");
    visit(std::span(part).first(bytes / sizeof(double)));
  }
}

}  // namespace voxact::detail
