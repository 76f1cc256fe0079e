#include "io/records.h"

#include <bit>
#include <cmath>
#include <limits>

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
  const auto copied = [&](auto word) -> std::uint64_t {
    std::memcpy(&word, at, sizeof word);
    return word;
  };
  const std::uint64_t word = bytes == 4   ? copied(std::uint32_t())
                             : bytes == 8 ? copied(std::uint64_t())
                             : bytes == 2 ? copied(std::uint16_t())
                                          : copied(std::uint8_t());
  return big_endian ? __builtin_bswap64(word) >> (64 - 8 * bytes) : word;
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

void Scalar::store(double value, char* at) const {
  const std::uint64_t word = kind != 'f'  ? static_cast<std::int64_t>(value)
                             : bytes == 4 ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                                          : std::bit_cast<std::uint64_t>(value);
  std::memcpy(at, &word, bytes);
}

double Field::load(const char* record) const {
  if (mask != 0) return (static_cast<unsigned char>(record[at]) & mask) >> std::countr_zero(mask);
  const double stored = type.load(record + at);
  if (is_as_stored()) return stored;
  return stored == no_data ? std::numeric_limits<double>::quiet_NaN() : stored * scale + offset;
}

void Field::store(double value, char* record) const {
  if (mask != 0) {
    const unsigned others = static_cast<unsigned char>(record[at]) & ~mask;
    value = others | static_cast<unsigned>(value) << std::countr_zero(mask);
  }
  type.store(value, record + at);
}

Scalar Field::plain_type() const {
  const Scalar own = fits.value_or(type);
  if (!is_as_stored() || own.bytes == 8) return {'f', 8};
  return {own.kind, own.kind == 'f' ? 4 : own.bytes};
}

double typed_value(std::string_view word, Scalar type, const Lines& lines) {
  const double value = lines.real(word);
  if (!type.holds(value)) {
    lines.fail(shown(word), " does not fit the header's type, ", type.name(),
               "; correct the value or the type");
  }
  return value;
}

Bytes after_records(const Bytes& bytes, std::int64_t count, std::int64_t size) {
  if (size > 0 && count > bytes.size() / size) {
    refuse("it is cut short: the header says ", count, " points, but there is room for ",
           bytes.size() / size);
  }
  return bytes.part(count * size);
}

void require_end(const Bytes& rest, std::int64_t count) {
  if (rest.size() == 0) return;
  refuse("the header says ", count, " points, but ", rest.size(),
         " more bytes follow what it describes. Its counts or types are wrong, or files were "
         "joined; save it again");
}

bool is_line_end(const Bytes& rest) {
  const std::string start = rest.read(0, 3);
  return start == "\n" || start == "\r\n";
}

bool is_padding(const Bytes& rest, std::int64_t most) {
  return rest.size() <= most && rest.read().find_first_not_of('\0') == std::string::npos;
}

}  // namespace voxact::detail
