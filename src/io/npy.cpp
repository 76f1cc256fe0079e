// NumPy's format, versions 1 to 3: a matrix of numbers, or a vector of records.
#include "io/fields.h"
#include "io/formats.h"
#include "io/lines.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

/// What follows a key of the header's dictionary.
std::string_view after(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(text('\'', key, "':"));
  if (at == kNone) refuse("its NPY header has no ", key);
  return trimmed(header.substr(at + key.size() + 3));
}

Words split(std::string_view list, char separator) {
  Words parts;
  for (std::size_t end = 0; end != kNone; list.remove_prefix(end + 1)) {
    end = list.find(separator);
    parts.push_back(trimmed(list.substr(0, end)));
  }
  return parts;
}

/// The number in a code such as "<f4".
std::optional<std::int64_t> size_of(std::string_view code) {
  return code.size() > 2 ? parse_count(code.substr(2)) : std::nullopt;
}

Scalar scalar_of(std::string_view code) {
  const auto size = size_of(code);
  const auto type = size ? Scalar::of(code[1], *size, code[0] == '>') : std::nullopt;
  if (!type) refuse("it holds ", shown(code), ", which is not a type of integers or floats");
  return *type;
}

/// From the tuple that `tuple` begins with.
std::vector<std::int64_t> shape_of(std::string_view tuple) {
  if (!tuple.starts_with('(')) refuse("its shape is ", shown(tuple));
  std::vector<std::int64_t> shape;
  for (const std::string_view word : split(tuple.substr(1, tuple.find(')') - 1), ',')) {
    if (word.empty()) continue;
    const auto length = parse_count(word);
    if (!length) refuse("its shape is ", shown(tuple));
    shape.push_back(*length);
  }
  return shape;
}

/// From "[('x', '<f4'), ('', '|V4'), ('normal', '<f4', (3,)), ...]", cut at its quotes. Padding
/// and strings are left out.
Layout record_layout(const Words& parts) {
  std::vector<Field> columns;
  std::int64_t size = 0;
  for (std::size_t at = 1; at == 1 || parts[at - 1].find(']') == kNone; at += 4) {
    if (at + 3 >= parts.size()) refuse("its list of fields is damaged");
    const std::string_view name = parts[at];
    const std::string_view code = parts[at + 2] == "|b1" ? "|u1" : parts[at + 2];
    const std::string_view rest = parts[at + 3];
    const bool single = rest.starts_with(')');
    const auto shape =
        rest.starts_with(", (") ? shape_of(rest.substr(2)) : std::vector<std::int64_t>{1};
    if (parts[at + 1] != "," || shape.size() != 1 || !(single || rest.starts_with(", (")))
      refuse("its field ", shown(name), " is not a number or a row of them; save a plain array");
    if (shape[0] > kMaxFields - std::ssize(columns))
      refuse("a point may have at most ", kMaxFields, " values");
    const auto length = size_of(code);
    if (length && *length <= INT32_MAX && std::string_view("VSU").find(code[1]) != kNone) {
      size += shape[0] * *length * (code[1] == 'U' ? 4 : 1);
      if (size > INT32_MAX) refuse("its records are larger than 2 GiB");
      continue;
    }
    for (std::int64_t index = 0; index < shape[0]; ++index) {
      columns.push_back({single ? text(name) : text(name, '_', index), scalar_of(code), size});
      size += columns.back().type.bytes;
    }
  }
  if (columns.empty()) refuse("its records have no numbers");
  return {columns, size};
}

}  // namespace

Source open_npy(const Bytes& bytes) {
  const std::string start = bytes.read(0, 12);
  if (start.size() < 12) refuse("it is cut short within the NPY header");
  if (start[6] < 1 || start[6] > 3) refuse("NPY version ", +start[6], " is not supported");
  const Scalar counter{'u', start[6] == 1 ? 2 : 4};
  const auto length = static_cast<std::int64_t>(counter.bits(&start[8]));
  if (length > bytes.size() - 8 - counter.bytes) refuse("it is cut short within the NPY header");
  const std::string header = bytes.read(8 + counter.bytes, std::min(length, kLongestHeader));
  const Bytes data = bytes.part(8 + counter.bytes + length);
  const std::string_view description = after(header, "descr");
  const std::vector<std::int64_t> shape = shape_of(after(header, "shape"));

  if (description.starts_with('[')) {
    const Layout layout = record_layout(split(description, '\''));
    if (shape.size() != 1)
      refuse("its records have the shape ", tuple_text(shape), ", not (points)");
    require_end(after_records(data, shape[0], layout.size), shape[0]);
    return in_rows("NPY", layout, shape[0], data);
  }
  const Words quoted = split(description, '\'');
  const Scalar type = scalar_of(quoted.size() > 1 ? quoted[1] : description);
  if (shape.size() != 2 || shape[1] < 3) {
    refuse("its shape is ", tuple_text(shape), ", not (points, 3 or more)");
  }
  if (shape[1] > kMaxFields || (shape[0] >= 3 && shape[0] <= 16 && shape[1] > 16)) {
    refuse("its shape is ", tuple_text(shape), ", but each point must be a row; transpose it");
  }
  require_end(after_records(data, shape[0], shape[1] * type.bytes), shape[0]);
  const std::string_view order = after(header, "fortran_order");
  const bool by_column = order.starts_with("True");
  if (!by_column && !order.starts_with("False")) refuse("its fortran_order is ", shown(order));
  Layout layout;
  for (std::int64_t index = 0; index < shape[1]; ++index) layout.add(name_by_place(index), type);
  if (!by_column) return in_rows("NPY", layout, shape[0], data);
  return in_columns("NPY", layout, shape[0], data, std::vector<std::int64_t>(shape[1], type.bytes));
}

}  // namespace voxact::detail
