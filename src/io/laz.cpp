// The chunks of a LAZ file. LASzip trusts their sizes and counts, so those are checked here first.
#include "io/laz.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "io/las.h"
#include "io/laszip.h"

namespace voxact::detail {
namespace {

enum Compressor : std::uint8_t { kUnchunked = 1, kChunked = 2, kLayered = 3 };

// In the body of the "laszip encoded" record.
constexpr int kChunkSizeAt = 12;
constexpr int kIndexAddressAt = 24;
constexpr int kItemCountAt = 32;
constexpr int kOldWaveformItem = 9;
constexpr std::uint32_t kVariableChunks = UINT32_MAX;

/// Points that can be decompressed without any others: a layered chunk, or else the whole file.
struct Run {
  std::int64_t first;
  std::int64_t points;
  Bytes bytes;
};

struct Laz {
  std::shared_ptr<const LasFile> file;
  Layout layout;
  std::string settings;
  std::vector<Run> runs = {};
  Bytes table = Bytes();

  [[nodiscard]] int size() const { return static_cast<int>(layout.size); }
  [[nodiscard]] bool is_layered() const { return file->format >= kFirstWideFormat; }

  [[nodiscard]] std::unique_ptr<LazDecoder> decoder(const Run& run) const {
    std::string own = settings;
    if (is_layered()) set_number<std::uint32_t>(own, kChunkSizeAt, run.points);
    return std::make_unique<LazDecoder>(file->format, size(), own, run.bytes,
                                        is_layered() ? Bytes() : table);
  }
};

template <class... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  refuse("its compressed points are damaged: ", parts..., "; copy or compress the file again");
}

/// The file's settings, if they cut a point into the same items as LASzip itself would.
std::string settings_of(const LasFile& file, int size) {
  const auto record = std::ranges::find_if(file.records, &LasRecord::describes_laz);
  if (record == file.records.end())
    refuse("it is marked as LAZ, but has no record that says how it is compressed");
  const std::string usual = LazEncoder(file.format, size).settings();
  std::string settings = record->body.read(0, std::ssize(usual));
  const auto word = [&](const std::string& bytes, std::size_t at) {
    return number_at<std::uint16_t>(bytes, at);
  };
  bool same =
      settings.size() == usual.size() && word(settings, kItemCountAt) == word(usual, kItemCountAt);
  // An item is a type, a size and a version.
  for (std::size_t at = kItemCountAt + 2; same && at < usual.size(); at += 6)
    same = word(settings, at) == word(usual, at) && word(settings, at + 2) == word(usual, at + 2);
  if (!same)
    damaged("their description does not fit format ", file.format, " with ", size, " bytes");
  // laz-rs calls the only version of the old waveform item 2, which LASzip knows as 1.
  for (std::size_t at = kItemCountAt + 2; at < settings.size(); at += 6) {
    if (word(settings, at) == kOldWaveformItem && word(settings, at + 4) == 2)
      set_number<std::uint16_t>(settings, at + 4, 1);
  }
  const int compressor = word(settings, 0);
  const bool known = file.format >= kFirstWideFormat
                         ? compressor == kLayered
                         : compressor == kChunked || compressor == kUnchunked;
  if (!known) refuse("LAZ has no compressor ", compressor, " for points of format ", file.format);
  return settings;
}

/// Cuts what follows byte `start` into the chunks and their table.
std::pair<Bytes, Bytes> chunks_and_table(Bytes bytes, std::int64_t start,
                                         const std::string& settings) {
  if (bytes.size() < start + 16) refuse("it is cut short before its compressed points end");
  // `lasindex` may append its index.
  if (const auto index = number_at<std::int64_t>(settings, kIndexAddressAt); index >= start + 16)
    bytes = bytes.part(0, index);
  auto address = number_at<std::int64_t>(bytes.read(start, 8), 0);
  // A writer that could not go back put the address last.
  if (address == -1) address = number_at<std::int64_t>(bytes.read(bytes.size() - 8, 8), 0);
  if (address == start) refuse("it is cut short: the program that wrote it did not finish");
  if (address > bytes.size() - 8) {
    refuse("it is cut short: its compressed points are said to end at byte ", address, " of ",
           bytes.size());
  }
  if (address < start + 8) damaged("they are said to end at byte ", address);
  return {bytes.part(start + 8, address - start - 8), bytes.part(address)};
}

/// Checks the table's head and length, and returns how many chunks it lists.
std::int64_t listed_chunks(const Bytes& table, const Bytes& chunks, int size, std::int64_t points) {
  const std::string start = table.read(0, 12);
  const std::int64_t count = number_at<std::uint32_t>(start, 4);
  if (number_at<std::uint32_t>(start, 0) != 0 || count > 1 + chunks.size() / size ||
      start.substr(8) == kImpossibleStart) {
    damaged("the table of their chunks cannot be read");
  }
  if (count > 0 && start.size() < 12) refuse("it is cut short within its table of chunks");
  // Two coded numbers for each chunk, the coder's last bytes, and perhaps the table's address.
  const Bytes rest = table.part(32 + 16 * count);
  if (!is_padding(rest, 1 << 16)) require_end(rest, points);
  return count;
}

/// A layered chunk is its first point as it is, its count, the size of each layer, and the layers.
std::vector<Run> layered_runs(const Bytes& chunks, int format, int size) {
  const PointFormat& parts = kPointFormats[format];
  const std::int64_t layers =
      9 + (parts.colour != 0) + (parts.infrared != 0) + (parts.waveform != 0) + size - parts.size;
  std::vector<Run> runs;
  for (Cursor cursor(chunks); cursor.left() > 0;) {
    const Bytes chunk = cursor.rest();
    const auto fail = [&] { damaged("chunk ", runs.size() + 1, " has impossible sizes or data"); };
    if (cursor.left() < size + 4 + 4 * layers) fail();
    cursor.skip(size);
    const std::string head(cursor.take(4 + 4 * layers));
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const std::int64_t length = number_at<std::uint32_t>(head, 4 + 4 * layer);
      if (length > cursor.left() || (length > 0 && cursor.rest().read(0, 4) == kImpossibleStart))
        fail();
      cursor.skip(length);
    }
    const std::int64_t points = number_at<std::uint32_t>(head, 0);
    if (points == 0 || points == kVariableChunks) fail();
    runs.push_back({runs.empty() ? 0 : runs.back().first + runs.back().points, points,
                    chunk.part(0, chunk.size() - cursor.left())});
  }
  return runs;
}

/// Whether the layers of x, y and z come out as long as they are when their points are compressed
/// again. Damaged layers decode to other points without any error, but those do not fill them.
bool compresses_alike(const Laz& laz, const Run& run) {
  const std::int64_t lengths_at = laz.size() + 4;
  std::string head(lengths_at + 8, '\0');
  LazEncoder encoder(laz.file->format, laz.size());
  const auto keep_head = [&](std::int64_t at, std::string_view bytes) {
    // The chunk follows the address of the table.
    for (std::int64_t place = std::max<std::int64_t>(at, 8);
         place < std::min(at + std::ssize(bytes), 8 + std::ssize(head)); ++place)
      head[place - 8] = bytes[place - at];
  };
  encoder.open(0, keep_head, run.points);
  const std::unique_ptr<LazDecoder> decoder = laz.decoder(run);
  std::string record(laz.size(), '\0');
  for (std::int64_t point = 0; point < run.points; ++point) {
    decoder->read(record.data());
    encoder.write(record);
  }
  encoder.close();
  const std::string stored = run.bytes.read(lengths_at, 8);
  return std::ranges::all_of(std::array{0, 4}, [&](int at) {
    // A layer whose values never change may be left out.
    const auto again = number_at<std::uint32_t>(head, lengths_at + at);
    return again == 0 || again == number_at<std::uint32_t>(stored, at);
  });
}

/// One pass over the points.
class LazRecords {
 public:
  explicit LazRecords(std::shared_ptr<const Laz> laz) : laz_(std::move(laz)) {}

  std::string read(std::int64_t first, std::int64_t count) try {
    std::string records(count * laz_->size(), '\0');
    for (std::int64_t point = first; point < first + count; ++point) {
      if (!decoder_ || point < next_ || point >= run_->first + run_->points) start_run_of(point);
      char* const record = &records[(point - first) * laz_->size()];
      while (next_ <= point) decode(record);
    }
    return records;
  } catch (...) {
    // It cannot go on from a failure.
    decoder_.reset();
    throw;
  }

 private:
  void start_run_of(std::int64_t point) {
    run_ = &*std::prev(std::ranges::upper_bound(laz_->runs, point, {}, &Run::first));
    decoder_ = laz_->decoder(*run_);
    next_ = run_->first;
    is_trusted_ = !laz_->is_layered();
  }

  void decode(char* record) {
    decoder_->read(record);
    if (++next_ == run_->first + run_->points && decoder_->left() != 0)
      damaged("data is left over after point ", next_, ", or the header's count is wrong");
    // Many sound files state a box that is out of date, so leaving it only prompts a closer look.
    if (is_trusted_ || is_in_box(record)) return;
    if (!compresses_alike(*laz_, *run_)) damaged("point ", next_, " lies outside the file's box");
    is_trusted_ = true;
  }

  [[nodiscard]] bool is_in_box(const char* record) const {
    return std::ranges::all_of(std::array{0, 1, 2}, [&](int axis) {
      const Field& field = laz_->layout.fields[axis];
      const double place = field.load(record);
      return place + field.scale >= box_.low[axis] && place - field.scale <= box_.high[axis];
    });
  }

  std::shared_ptr<const Laz> laz_;
  CloudBox box_ = laz_->file->box();
  const Run* run_ = nullptr;
  std::unique_ptr<LazDecoder> decoder_;
  std::int64_t next_ = 0;
  bool is_trusted_ = false;
};

void find_runs(Laz& laz, const Bytes& bytes, std::int64_t start, std::int64_t points) {
  const auto miscounted = [&](const auto&... found) {
    refuse("the header says ", points, " points, but its compressed data holds ", found...,
           "; it is damaged or cut short");
  };
  Bytes chunks = bytes.part(start);
  const std::int64_t each = number_at<std::uint32_t>(laz.settings, kChunkSizeAt);
  if (number_at<std::uint16_t>(laz.settings, 0) != kUnchunked) {
    std::tie(chunks, laz.table) = chunks_and_table(bytes, start, laz.settings);
    const std::int64_t listed = listed_chunks(laz.table, chunks, laz.size(), points);
    if (each == 0) damaged("their chunks are said to be empty");
    // A writer may list an empty chunk at the end.
    if (each != kVariableChunks && listed != (points + each - 1) / each &&
        listed != points / each + 1)
      miscounted(listed, " chunks of up to ", each);
  }
  // Even points that are all the same take more room than this.
  constexpr std::int64_t kMostPerByte = 10'000;
  if (points / kMostPerByte > chunks.size() ||
      (points == 0 && chunks.size() >= laz.size() + 4 && !is_padding(chunks, 1 << 20)))
    miscounted(chunks.size(), " bytes");
  if (points == 0) return;
  laz.runs = laz.is_layered() ? layered_runs(chunks, laz.file->format, laz.size())
                              : std::vector<Run>{{0, points, chunks}};
  const std::int64_t found = laz.runs.empty() ? 0 : laz.runs.back().first + laz.runs.back().points;
  if (found != points) miscounted(found);
  // Layered chunks need no table, but one that is cut short shows that the file is.
  if (laz.is_layered() && each != kVariableChunks) {
    std::string record(laz.size(), '\0');
    LazDecoder(laz.file->format, laz.size(), laz.settings, chunks, laz.table).read(record.data());
  }
}

}  // namespace

std::function<Records()> open_laz(const Source& source, const Bytes& bytes, std::int64_t start) {
  const auto laz = std::make_shared<Laz>(
      source.las, source.layout, settings_of(*source.las, static_cast<int>(source.layout.size)));
  find_runs(*laz, bytes, start, source.points);
  return [laz] { return std::bind_front(&LazRecords::read, std::make_shared<LazRecords>(laz)); };
}

}  // namespace voxact::detail
