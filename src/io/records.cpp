#include "io/records.h"

#include <bit>
#include <cmath>
#include <utility>

#include "core/element.h"
#include "io/file.h"

namespace voxact::detail {

std::optional<Scalar> Scalar::of(char kind, std::int64_t bytes, bool big_endian) {
  const bool sized = bytes == 2 || bytes == 4 || bytes == 8 || (bytes == 1 && kind != 'f');
  if (!sized || (kind != 'f' && kind != 'i' && kind != 'u')) return std::nullopt;
  return Scalar{kind, static_cast<int>(bytes), big_endian};
}

std::string Scalar::name() const {
  return text(kind == 'f' ? "float" : kind == 'i' ? "int" : "uint", 8 * bytes);
}

bool Scalar::holds(double value) const {
  if (kind == 'f')
    return bytes == 8 || !std::isfinite(value) || std::abs(value) < (bytes == 4 ? 0x1p128 : 0x1p16);
  const double end = std::ldexp(1, 8 * bytes - (kind == 'i' ? 1 : 0));
  // The largest 64-bit integers round up to `end`.
  return value == std::floor(value) && value >= (kind == 'i' ? -end : 0) && value <= end - 1;
}

std::uint64_t Scalar::bits(const char* at) const {
  std::uint64_t word = 0;
  for (int i = 0; i < bytes; ++i) {
    word = word << 8 | static_cast<unsigned char>(at[big_endian ? i : bytes - 1 - i]);
  }
  return word;
}

double Scalar::load(const char* at) const {
  const std::uint64_t word = bits(at);
  const int spare = 64 - 8 * bytes;
  if (kind == 'u') return static_cast<double>(word);
  if (kind == 'i') return static_cast<double>(static_cast<std::int64_t>(word << spare) >> spare);
  if (bytes == 2)
    return static_cast<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(word)));
  if (bytes == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  return std::bit_cast<double>(word);
}

double typed_value(std::string_view word, Scalar type, const Lines& lines) {
  const double value = lines.real(word);
  if (!type.holds(value)) {
    lines.fail(shown(word), " does not fit the header's type, ", type.name(),
               "; correct the value or the type");
  }
  return value;
}

std::string_view after_records(std::string_view bytes, std::int64_t count, std::int64_t size) {
  if (size > 0 && count > std::ssize(bytes) / size) {
    refuse("it is cut short: the header says ", count, " points, but there is room for ",
           std::ssize(bytes) / size);
  }
  return bytes.substr(count * size);
}

void require_end(std::string_view rest, std::int64_t count) {
  if (rest.empty()) return;
  refuse("the header says ", count, " points, but ", rest.size(),
         " more bytes follow what it describes. Its counts or types are wrong, or files were "
         "joined; save it again");
}

PointCloud decode(std::string format, std::string_view bytes, std::int64_t count,
                  const std::vector<Column>& columns) {
  PointCloud cloud{std::move(format), {}, {}};
  for (const Column& column : columns) cloud.fields.push_back(column.name);
  if (columns.empty()) return cloud;
  cloud.values.reserve(count * columns.size());
  for (std::int64_t point = 0; point < count; ++point) {
    for (const Column& column : columns) {
      cloud.values.push_back(column.type.load(&bytes[column.first + point * column.spacing]));
    }
  }
  return cloud;
}

}  // namespace voxact::detail
