// Numbers in binary files.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "io/bytes.h"
#include "io/lines.h"

namespace voxact::detail {

/// More than any file of points has, and few enough that names can be compared pair by pair.
inline constexpr int kMaxFields = 4096;

static_assert(std::endian::native == std::endian::little);

struct Scalar {
  char kind;  ///< 'f', 'i' or 'u'.
  int bytes;
  bool big_endian = false;

  /// Absent if no such type exists.
  static std::optional<Scalar> of(char kind, std::int64_t bytes, bool big_endian = false);

  /// Such as "uint8".
  [[nodiscard]] std::string name() const;
  /// Whether a value written as text is in this type's range, and whole if the type is.
  [[nodiscard]] bool holds(double value) const;
  [[nodiscard]] std::uint64_t bits(const char* at) const;
  [[nodiscard]] double load(const char* at) const;
  /// Little-endian. The type must hold `value`, and must not be float16.
  void store(double value, char* at) const;
};

/// A value in each point's record, and what turns the stored number into it.
struct Field {
  std::string name;
  Scalar type;
  std::int64_t at;
  unsigned mask = 0;  ///< Its bits, if it shares a byte.
  double scale = 1;
  double offset = 0;
  std::optional<double> no_data = std::nullopt;
  /// For text that is held as float64: an integer type that all of its values fit.
  std::optional<Scalar> fits = std::nullopt;

  [[nodiscard]] bool is_as_stored() const { return scale == 1 && offset == 0 && !no_data; }
  [[nodiscard]] double load(const char* record) const;
  /// For a field that is as stored.
  void store(double value, char* record) const;
  /// A type for copies of its values: float32, float64, or an integer of at most 32 bits.
  [[nodiscard]] Scalar plain_type() const;
};

/// The little-endian number at byte `at` of a header.
template <class T>
T number_at(std::string_view bytes, std::size_t at) {
  if (at + sizeof(T) > bytes.size()) refuse("it is cut short within its header");
  T value;
  std::memcpy(&value, &bytes[at], sizeof value);
  return value;
}

/// Makes `bytes` longer if it must.
template <class T, class Value>
void set_number(std::string& bytes, std::size_t at, Value value) {
  const auto stored = static_cast<T>(value);
  if (at + sizeof stored > bytes.size()) bytes.resize(at + sizeof stored);
  std::memcpy(&bytes[at], &stored, sizeof stored);
}

/// `word`, on the last line that `lines` gave, as a value of the type that a header declares.
double typed_value(std::string_view word, Scalar type, const Lines& lines);

/// Refuses unless `bytes` hold `count` records of `size` bytes, and returns what follows them.
/// Call it before any allocation.
[[nodiscard]] Bytes after_records(const Bytes& bytes, std::int64_t count, std::int64_t size);

/// Refuses any bytes that are left over after a header's `count` points.
void require_end(const Bytes& rest, std::int64_t count);

/// Whether `rest` is one line ending, which some writers put after binary data.
bool is_line_end(const Bytes& rest);

/// Whether `rest` is no more than `most` zeros.
bool is_padding(const Bytes& rest, std::int64_t most);

}  // namespace voxact::detail
