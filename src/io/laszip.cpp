#include "io/laszip.h"

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <istream>
#include <ostream>
#include <utility>

#include "io/las.h"
#include "io/laszip_streams.h"

namespace voxact::detail {
namespace {

constexpr const char* kLibrary = "liblaszip.so.8";

/// A point as version 8 of the library's interface lays it out.
struct Point {
  std::array<std::uint8_t, 20> core;  ///< As in formats 0 to 5.
  std::array<std::uint8_t, 2> wide_angle;
  std::uint8_t wide_flags;  ///< From the lowest bit: wide (2), channel (2), flags (4).
  std::uint8_t wide_class;
  std::uint8_t wide_returns;
  alignas(8) std::array<std::uint8_t, 8> time;
  std::array<std::uint8_t, 8> colour;
  std::array<std::uint8_t, 29> waveform;
  std::int32_t extra_size;
  std::uint8_t* extra;
};
static_assert(offsetof(Point, time) == 32 && offsetof(Point, extra) == 88);

/// Calls `copy(in_point, at, count)` for each run of bytes that a record holds as `point` does.
void for_each_run(Point& point, int format, int size, const auto& copy) {
  const PointFormat& layout = kPointFormats[format];
  const bool wide = format >= kFirstWideFormat;
  copy(point.core.data(), 0, wide ? 14 : 20);
  if (wide) {
    copy(&point.wide_returns, 14, 1);
    copy(&point.wide_class, 16, 1);
    copy(&point.core[17], 17, 1);
    copy(point.wide_angle.data(), 18, 2);
    copy(&point.core[18], 20, 2);
  }
  if (layout.time != 0) copy(point.time.data(), layout.time, 8);
  if (layout.colour != 0) copy(point.colour.data(), layout.colour, 6);
  if (layout.infrared != 0) copy(&point.colour[6], layout.infrared, 2);
  if (layout.waveform != 0) copy(point.waveform.data(), layout.waveform, 29);
  if (size > layout.size) copy(point.extra, layout.size, size - layout.size);
}

/// The library stays loaded. Null if it cannot be.
void* library() {
  static void* const handle = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  return handle;
}

/// Each returns 0 if it succeeds.
template <class... Arguments>
auto* function(const char* name) {
  if (library() == nullptr) {
    refuse("LAZ needs the LASzip library, and ", kLibrary,
           " could not be loaded. Install it (liblaszip8 from apt, or laszip from conda-forge), "
           "and add its folder to LD_LIBRARY_PATH if that is not a usual one");
  }
  void* const address = dlsym(library(), name);
  if (address == nullptr) refuse(kLibrary, " has no ", name, "; LAZ needs LASzip 3.4 or later");
  return reinterpret_cast<int (*)(Arguments...)>(address);
}

/// One reader or writer of the library.
class Handle {
 public:
  /// `closer` ends its work, which must come before it is destroyed.
  explicit Handle(const char* closer)
      : close_(function<void*>(closer)), destroy_(function<void*>("laszip_destroy")) {
    if (function<void**>("laszip_create")(&handle_) != 0) throw std::bad_alloc();
    call("laszip_get_point_pointer", &point_);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (is_open) close_(handle_);
    destroy_(handle_);
  }

  [[nodiscard]] void* get() const { return handle_; }
  [[nodiscard]] Point& point() const { return *point_; }

  [[nodiscard]] std::string error() const {
    char* words = nullptr;
    function<void*, char**>("laszip_get_error")(handle_, &words);
    return words == nullptr ? "" : words;
  }

  /// A pointer also serves for a parameter that is a reference.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (function<void*, Arguments...>(name)(handle_, arguments...) != 0)
      refuse("LASzip: ", error());
  }

  bool is_open = false;

 private:
  int (*close_)(void*);
  int (*destroy_)(void*);
  void* handle_ = nullptr;
  Point* point_ = nullptr;
};

// The library gives these three with C++ linkage.
constexpr const char* kOpenReader = "_Z25laszip_open_reader_streamPvRSiPi";
constexpr const char* kOpenWriter = "_Z25laszip_open_writer_streamPvRSoii";
constexpr const char* kCreateRecord = "_Z24laszip_create_laszip_vlrPvPPhPj";

/// The least that the library needs before the chunks: a header, its record, and the address of the
/// table. An address that points to itself says that there is no table.
std::string preamble(int format, int size, const std::string& settings, std::int64_t chunks,
                     bool table) {
  // The first kind of compressor has no chunks, and so no address.
  const bool addressed = number_at<std::uint16_t>(settings, 0) != 1;
  const LasRecord record = LasRecord::of("laszip encoded", 22204, settings);
  std::string bytes = "LASF";
  bytes.resize(kLeastHeader[2]);
  set_number<std::uint8_t>(bytes, las_at::kMajor, 1);
  set_number<std::uint8_t>(bytes, las_at::kMinor, 2);
  set_number<std::uint16_t>(bytes, las_at::kHeaderSize, bytes.size());
  set_number<std::uint32_t>(bytes, las_at::kRecordCount, 1);
  set_number<std::uint8_t>(bytes, las_at::kFormat, format | kCompressedBit);
  set_number<std::uint16_t>(bytes, las_at::kPointSize, size);
  bytes += record.head + record.body.read();
  const std::int64_t start = std::ssize(bytes);
  set_number<std::uint32_t>(bytes, las_at::kPoints, start);
  if (addressed) set_number<std::int64_t>(bytes, start, table ? start + 8 + chunks : start);
  return bytes;
}

}  // namespace

std::optional<std::string> laszip_version() {
  if (library() == nullptr) return std::nullopt;
  std::uint8_t major = 0;
  std::uint8_t minor = 0;
  std::uint16_t revision = 0;
  std::uint32_t build = 0;
  function<std::uint8_t*, std::uint8_t*, std::uint16_t*, std::uint32_t*>("laszip_get_version")(
      &major, &minor, &revision, &build);
  return text(+major, '.', +minor, '.', revision);
}

struct LazDecoder::State {
  int format;
  int size;
  std::int64_t end;  ///< Of the chunks, in `input`.
  JoinedInput input;
  std::istream stream{&input};
  Handle handle{"laszip_close_reader"};
  int (*read_point)(void*) = function<void*>("laszip_read_point");
};

LazDecoder::LazDecoder(int format, int size, const std::string& settings, const Bytes& chunks,
                       const Bytes& table) {
  const Bytes start(preamble(format, size, settings, chunks.size(), table.size() > 0));
  state_ = std::make_unique<State>(format, size, start.size() + chunks.size(),
                                   JoinedInput({start, chunks, table}));
  // The library would otherwise go on to decode what a failed stream gives.
  state_->stream.exceptions(std::ios::failbit | std::ios::badbit);
  int compressed = 0;
  state_->handle.call(kOpenReader, &state_->stream, &compressed);
  state_->handle.is_open = true;
}

LazDecoder::~LazDecoder() = default;

std::int64_t LazDecoder::left() const { return state_->end - state_->input.place(); }

void LazDecoder::read(char* record) {
  JoinedInput& input = state_->input;
  const bool wide = state_->format >= kFirstWideFormat;
  input.took_block = false;
  const bool failed = state_->read_point(state_->handle.get()) != 0;
  if (input.failure) std::rethrow_exception(input.failure);
  if (input.ran_out) refuse("it is cut short or damaged: its compressed data ends too soon");
  // A chunk's first point is stored as a block, and the start of its coded data is read with it.
  if (failed || left() < 0 ||
      (!wide && input.took_block && input.peek(input.place() - 4, 4) == kImpossibleStart)) {
    refuse("its compressed points are damaged; copy or compress the file again");
  }
  Point& point = state_->handle.point();
  for_each_run(point, state_->format, state_->size,
               [&](const void* from, int at, int count) { std::memcpy(record + at, from, count); });
  if (wide) {
    record[15] = static_cast<char>(point.wide_flags >> 4 | (point.wide_flags & 0x0c) << 2 |
                                   (point.core[14] & 0xc0));
  }
}

struct LazEncoder::State {
  int format;
  int size;
  std::optional<SinkOutput> output = std::nullopt;
  std::ostream stream{nullptr};
  Handle handle{"laszip_close_writer"};

  void require_no_failure() const {
    if (output && output->failure) std::rethrow_exception(output->failure);
  }
};

LazEncoder::LazEncoder(int format, int size) : state_(new State{format, size}) {
  state_->handle.call("laszip_set_point_type_and_size", static_cast<std::uint8_t>(format),
                      static_cast<std::uint16_t>(size));
  state_->handle.call("laszip_request_native_extension", 1);
}

LazEncoder::~LazEncoder() {
  // What closing an unfinished file would write is of no use, and its sink may be gone.
  if (state_->output) state_->output->failure = std::make_exception_ptr(Error("abandoned"));
}

std::string LazEncoder::settings() const {
  constexpr std::size_t kHead = 54;
  char* record = nullptr;
  std::uint32_t size = 0;
  state_->handle.call(kCreateRecord, &record, &size);
  return {record + kHead, size - kHead};
}

void LazEncoder::open(std::int64_t start, Sink sink, std::optional<std::uint32_t> chunk) {
  constexpr int kCompress = 1;
  constexpr int kNoHeader = 1;
  if (chunk) state_->handle.call("laszip_set_chunk_size", *chunk);
  state_->stream.rdbuf(&state_->output.emplace(start, std::move(sink)));
  state_->handle.call(kOpenWriter, &state_->stream, kCompress, kNoHeader);
  state_->handle.is_open = true;
}

void LazEncoder::write(std::string_view records) {
  const auto write_point = function<void*>("laszip_write_point");
  Point& point = state_->handle.point();
  for (; !records.empty(); records.remove_prefix(state_->size)) {
    for_each_run(point, state_->format, state_->size,
                 [&](void* to, int at, int count) { std::memcpy(to, &records[at], count); });
    if (state_->format >= kFirstWideFormat) {
      // The library wants three of the flags in their old place too, and no class there.
      const auto flags = static_cast<std::uint8_t>(records[15]);
      point.wide_flags = static_cast<std::uint8_t>(1 | (flags & 0x30) >> 2 | flags << 4);
      point.core[14] = flags & 0xc0;
      point.core[15] = static_cast<std::uint8_t>(flags << 5);
    }
    if (write_point(state_->handle.get()) != 0) throw Error("LASzip: " + state_->handle.error());
  }
  state_->require_no_failure();
}

void LazEncoder::close() {
  state_->handle.is_open = false;
  state_->handle.call("laszip_close_writer");
  state_->stream.seekp(0, std::ios::end);
  state_->require_no_failure();
}

}  // namespace voxact::detail
