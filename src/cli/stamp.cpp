#include "cli/stamp.h"

#include <zlib.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <optional>

#include "core/checks.h"

namespace voxact::cli {
namespace {

constexpr std::size_t kDigits = 8;
constexpr std::size_t kUncovered = kDigits + 4;
constexpr std::string_view kWords = kBlankStamp.substr(0, kBlankStamp.size() - kDigits);

/// `read(first, count)` gives that part of a file of `size` bytes.
template <class Read>
std::optional<std::size_t> find_digits(std::size_t size, const Read& read) {
  const std::size_t near = std::min<std::size_t>(size, 128);
  for (const std::size_t first : {std::size_t{0}, size - near}) {
    const std::size_t at = read(first, near).find(kWords);
    if (at != std::string::npos && first + at + kWords.size() + kUncovered <= size)
      return first + at + kWords.size();
  }
  return std::nullopt;
}

template <class Read>
std::string checksum(std::size_t size, std::size_t digits, const Read& read) {
  constexpr std::size_t kBlock = 1 << 20;
  uLong sum = 0;
  const auto add = [&](std::size_t first, std::size_t end) {
    for (; first < end; first += kBlock) {
      const auto block = read(first, std::min(kBlock, end - first));
      sum = crc32_z(sum, reinterpret_cast<const Bytef*>(block.data()), block.size());
    }
  };
  add(0, digits);
  add(digits + kUncovered, size);
  return detail::text(std::hex, std::setfill('0'), std::setw(kDigits), sum);
}

}  // namespace

std::string stamped(std::string bytes) {
  const auto read = [&](std::size_t first, std::size_t count) {
    return std::string_view(bytes).substr(first, count);
  };
  const std::optional<std::size_t> digits = find_digits(bytes.size(), read);
  if (!digits) throw Error("an output has no place for its stamp; this is a fault in Voxact");
  bytes.replace(*digits, kDigits, checksum(bytes.size(), *digits, read));
  return bytes;
}

bool is_own_output(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  const auto read = [&](std::size_t first, std::size_t count) {
    std::string block(count, '\0');
    stream.seekg(static_cast<std::streamoff>(first)).read(block.data(), std::ssize(block));
    return block;
  };
  const std::size_t size = std::filesystem::file_size(file);
  const std::optional<std::size_t> digits = find_digits(size, read);
  return digits && read(*digits, kDigits) == checksum(size, *digits, read);
}

}  // namespace voxact::cli
