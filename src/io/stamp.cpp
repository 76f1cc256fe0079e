#include "io/stamp.h"

#include <sys/xattr.h>
#include <zlib.h>

#include <algorithm>
#include <iomanip>
#include <optional>

#include "core/checks.h"
#include "io/bytes.h"

namespace voxact::detail {
namespace {

constexpr std::int64_t kDigits = 8;
constexpr std::int64_t kUncovered = kDigits + 4;
constexpr std::string_view kWords = kShortStamp.substr(0, kShortStamp.size() - kDigits);
constexpr const char* kAttribute = "user.voxact.crc32";

std::optional<std::int64_t> find_digits(const Bytes& bytes) {
  const std::int64_t near = std::min<std::int64_t>(bytes.size(), 128);
  for (const std::int64_t first : {std::int64_t{0}, bytes.size() - near}) {
    const std::size_t at = bytes.read(first, near).find(kWords);
    if (at == std::string::npos) continue;
    const auto digits = static_cast<std::int64_t>(first + at + kWords.size());
    if (digits + kUncovered <= bytes.size()) return digits;
  }
  return std::nullopt;
}

std::string checksum(const Bytes& bytes, std::int64_t digits) {
  uLong sum = 0;
  for (const Bytes& part : {bytes.part(0, digits), bytes.part(digits + kUncovered)}) {
    for (std::int64_t first = 0; first < part.size(); first += kBlockBytes) {
      const std::string block = part.read(first, kBlockBytes);
      sum = crc32_z(sum, reinterpret_cast<const Bytef*>(block.data()), block.size());
    }
  }
  return text(std::hex, std::setfill('0'), std::setw(kDigits), sum);
}

}  // namespace

std::string stamped(std::string bytes) {
  const Bytes copy(bytes);
  const std::optional<std::int64_t> digits = find_digits(copy);
  if (!digits) throw Error("an output has no place for its stamp; this is a fault in Voxact");
  return bytes.replace(*digits, kDigits, checksum(copy, *digits));
}

void stamp(StagedFile& file) {
  const Bytes bytes = Bytes::of_file(file.path());
  const std::optional<std::int64_t> digits = find_digits(bytes);
  const std::string sum = checksum(bytes, digits.value_or(bytes.size()));
  if (digits) {
    file.write_at(*digits, sum);
  } else {
    // Without it the file is as good, and is only never replaced unasked.
    setxattr(file.path().c_str(), kAttribute, sum.data(), sum.size(), 0);
  }
}

bool is_own_output(const std::filesystem::path& file) try {
  const Bytes bytes = Bytes::of_file(file);
  if (const std::optional<std::int64_t> digits = find_digits(bytes))
    return bytes.read(*digits, kDigits) == checksum(bytes, *digits);
  std::string sum(kDigits, '\0');
  return getxattr(file.c_str(), kAttribute, sum.data(), sum.size()) == kDigits &&
         sum == checksum(bytes, bytes.size());
} catch (const InvalidArgument&) {
  return false;  // It cannot be read.
}

}  // namespace voxact::detail
