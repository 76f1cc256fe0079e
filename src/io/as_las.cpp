// A cloud of another format as LAS 1.4. A field goes in its standard place if all of its values fit
// there, and is otherwise an extra field.
#include <algorithm>
#include <cmath>

#include "io/fields.h"
#include "io/las.h"

namespace voxact::detail {
namespace {

constexpr int kMinor = 4;
constexpr std::size_t kLongestName = 32;
constexpr int kReturnsAt = 14;

/// Of formats 6 to 8, after x, y and z.
std::vector<Field> standard_places() {
  constexpr Scalar kByte{'u', 1};
  constexpr Scalar kWord{'u', 2};
  return {{"intensity", kWord, 12},
          {"return_number", kByte, kReturnsAt, 0x0f},
          {"number_of_returns", kByte, kReturnsAt, 0xf0},
          {"synthetic", kByte, 15, 1},
          {"key_point", kByte, 15, 2},
          {"withheld", kByte, 15, 4},
          {"overlap", kByte, 15, 8},
          {"scanner_channel", kByte, 15, 0x30},
          {"scan_direction_flag", kByte, 15, 0x40},
          {"edge_of_flight_line", kByte, 15, 0x80},
          {"classification", kByte, 16},
          {"user_data", kByte, 17},
          {"scan_angle", {'i', 2}, 18},
          {"point_source_id", kWord, 20},
          {"gps_time", {'f', 8}, 22},
          {"red", kWord, 30},
          {"green", kWord, 32},
          {"blue", kWord, 34},
          {"nir", kWord, 36}};
}

bool fits(double value, const Field& place) {
  return place.type.holds(value) &&
         (place.mask == 0 || value <= place.mask >> std::countr_zero(place.mask));
}

using Place = std::array<double, 3>;

std::optional<Place> place_of(const char* record, const Layout& layout) {
  const Place place{layout.fields[0].load(record), layout.fields[1].load(record),
                    layout.fields[2].load(record)};
  const bool finite = std::ranges::all_of(place, [](double x) { return std::isfinite(x); });
  return finite ? std::optional(place) : std::nullopt;
}

struct Survey {
  CloudBox box = {{HUGE_VAL, HUGE_VAL, HUGE_VAL}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL}};
  /// For each field, the standard place that holds all of its values.
  std::vector<std::optional<Field>> places;
  std::array<std::int64_t, 16> by_return = {};
};

Survey survey_of(const Source& source) {
  const std::vector<Field>& fields = source.layout.fields;
  const std::vector<Field> standard = standard_places();
  Survey survey;
  for (const Field& field : fields) {
    const auto place = std::ranges::find(standard, field.name, &Field::name);
    survey.places.push_back(place == standard.end() ? std::nullopt : std::optional(*place));
  }
  const std::size_t returns =
      std::ranges::find(fields, "return_number", &Field::name) - fields.begin();
  const auto has_returns = [&] { return returns < fields.size() && survey.places[returns]; };
  const Records records = source.open();
  for (std::int64_t first = 0; first < source.points; first += source.block()) {
    const std::string block = records(first, std::min(source.block(), source.points - first));
    for (std::size_t at = 0; at < block.size(); at += source.layout.size) {
      for (std::size_t field = 3; field < fields.size(); ++field) {
        std::optional<Field>& place = survey.places[field];
        if (place && !fits(fields[field].load(&block[at]), *place)) place.reset();
      }
      if (has_returns()) ++survey.by_return[static_cast<int>(fields[returns].load(&block[at]))];
      const std::optional<Place> place = place_of(&block[at], source.layout);
      for (int axis = 0; place && axis < 3; ++axis) {
        survey.box.low[axis] = std::min(survey.box.low[axis], (*place)[axis]);
        survey.box.high[axis] = std::max(survey.box.high[axis], (*place)[axis]);
      }
    }
  }
  if (!has_returns()) survey.by_return = {0, source.points};
  if (survey.box.low[0] > survey.box.high[0]) survey.box = {};
  return survey;
}

/// The finest power of ten, down to 1e-7, at which the axis fits 32 bits.
Field axis_for(const CloudBox& box, int axis) {
  const double middle = std::round(box.low[axis] / 2 + box.high[axis] / 2);
  const double reach = std::max(box.high[axis] - middle, middle - box.low[axis]);
  const double power = std::max(-7.0, std::ceil(std::log10(reach / 2e9)));
  if (power > -2) {
    refuse("along ", "xyz"[axis], " its points run from ", box.low[axis], " to ", box.high[axis],
           ", which is too far for LAS to hold them to 0.01; write another format");
  }
  return {std::string(1, "xyz"[axis]), {'i', 4}, 4 * axis, 0, 1 / std::pow(10, -power), middle};
}

double steps_to(double place, const Field& axis) {
  return std::round((place - axis.offset) / axis.scale);
}

std::string header_for(const Survey& survey, const Layout& layout, std::int64_t points) {
  constexpr int kWellKnownText = 16;  // These formats must say so, even with no coordinate system.
  std::string header = "LASF";
  header.resize(kLeastHeader[kMinor]);
  set_number<std::uint16_t>(header, las_at::kEncoding, kWellKnownText);
  set_number<std::uint8_t>(header, las_at::kMajor, 1);
  set_number<std::uint8_t>(header, las_at::kMinor, kMinor);
  set_number<std::uint16_t>(header, las_at::kHeaderSize, header.size());
  for (int index = 0; index < 3; ++index) {
    const Field& axis = layout.fields[index];
    const auto rounded = [&](double place) {
      return steps_to(place, axis) * axis.scale + axis.offset;
    };
    set_number<double>(header, las_at::kScales + 8 * index, axis.scale);
    set_number<double>(header, las_at::kOffsets + 8 * index, axis.offset);
    set_number<double>(header, las_at::kBox + 16 * index, rounded(survey.box.high[index]));
    set_number<double>(header, las_at::kBox + 16 * index + 8, rounded(survey.box.low[index]));
  }
  set_number<std::int64_t>(header, las_at::kCount, points);
  for (int number = 1; number < std::ssize(survey.by_return); ++number)
    set_number<std::int64_t>(header, las_at::kCountsByReturn + 8 * (number - 1),
                             survey.by_return[number]);
  return header;
}

/// One that fits, and that neither a standard field nor an earlier one has.
std::string extra_name(const std::string& name, const Layout& layout) {
  const std::vector<Field> standard = standard_places();
  const auto is_taken = [&](const std::string& other) {
    return std::ranges::count(standard, other, &Field::name) +
               std::ranges::count(layout.fields, other, &Field::name) >
           0;
  };
  std::string free = name.substr(0, kLongestName);
  for (int number = 1; is_taken(free); ++number)
    free =
        (number == 1 ? "input_" + name : text("input", number, '_', name)).substr(0, kLongestName);
  return free;
}

/// `to` has a field for each of `from`. A point that is not finite is withheld, and put at
/// `corner`.
std::string converted(std::string_view input, const Layout& from, const Layout& to,
                      const Place& corner) {
  constexpr char kOnlyReturn = 0x11;
  const Field withheld{"withheld", {'u', 1}, 15, 4};
  std::string output(input.size() / from.size * to.size, '\0');
  for (char* record = output.data(); !input.empty();
       input.remove_prefix(from.size), record += to.size) {
    record[kReturnsAt] = kOnlyReturn;
    for (std::size_t at = 3; at < from.fields.size(); ++at)
      to.fields[at].store(from.fields[at].load(input.begin()), record);
    const std::optional<Place> place = place_of(input.begin(), from);
    if (!place) withheld.store(1, record);
    for (int index = 0; index < 3; ++index) {
      const Field& axis = to.fields[index];
      axis.type.store(steps_to(place.value_or(corner)[index], axis), record + axis.at);
    }
  }
  return output;
}

}  // namespace

Source as_las(const Source& source) {
  const Survey survey = survey_of(source);
  int format = kFirstWideFormat;
  for (const std::optional<Field>& place : survey.places) {
    const std::int64_t at = place ? place->at : 0;
    while (at >= kPointFormats[format].size) ++format;
  }
  Layout layout{{axis_for(survey.box, 0), axis_for(survey.box, 1), axis_for(survey.box, 2)},
                kPointFormats[format].size};
  std::string described;
  for (std::size_t at = 3; at < survey.places.size(); ++at) {
    if (const std::optional<Field>& place = survey.places[at]) {
      layout.fields.push_back(*place);
      continue;
    }
    const Field& field = source.layout.fields[at];
    const Field& extra = layout.add(extra_name(field.name, layout), field.plain_type());
    described += describe_field(extra.name, extra.type);
  }
  if (described.size() > UINT16_MAX)
    refuse("it has ", layout.fields.size(), " fields, which is more than LAS can describe");
  const auto file = std::make_shared<LasFile>(header_for(survey, layout, source.points), format);
  if (!described.empty()) file->records.push_back(LasRecord::of("LASF_Spec", 4, described));
  const auto open = [source, layout, corner = survey.box.low]() -> Records {
    return [=, records = source.open()](std::int64_t first, std::int64_t count) {
      return converted(records(first, count), source.layout, layout, corner);
    };
  };
  return {"LAS 1.4", layout, source.points, open, source.held_bytes, file};
}

}  // namespace voxact::detail
