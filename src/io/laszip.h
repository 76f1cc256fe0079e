// LASzip, which is loaded when it is first needed. It sees only points: headers are never its work.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/bytes.h"
#include "voxact/export.h"

namespace voxact::detail {

/// No encoder begins its coded data so, and LASzip reads out of bounds if it meets this.
inline constexpr std::string_view kImpossibleStart = "\xff\xff\xff\xff";

/// Such as "3.4.3". Absent if the library cannot be loaded.
VOXACT_API std::optional<std::string> laszip_version();

/// Turns compressed points into LAS records. It refuses what it finds damaged.
class LazDecoder {
 public:
  /// `settings` is the body of a "laszip encoded" record, and `chunks` holds the points. `table`
  /// is the table of those chunks; it may be empty if they all have the size that `settings` gives.
  LazDecoder(int format, int size, const std::string& settings, const Bytes& chunks,
             const Bytes& table);
  LazDecoder(const LazDecoder&) = delete;
  LazDecoder& operator=(const LazDecoder&) = delete;
  ~LazDecoder();

  void read(char* record);
  /// How many bytes of `chunks` are still unread.
  [[nodiscard]] std::int64_t left() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

/// Turns LAS records into what follows the header of a LAZ file.
class LazEncoder {
 public:
  using Sink = std::function<void(std::int64_t at, std::string_view bytes)>;

  LazEncoder(int format, int size);
  LazEncoder(const LazEncoder&) = delete;
  LazEncoder& operator=(const LazEncoder&) = delete;
  ~LazEncoder();

  /// The body of the "laszip encoded" record.
  [[nodiscard]] std::string settings() const;

  /// The points go to `sink` from byte `start`. A chunk has `chunk` of them, or the usual 50,000.
  void open(std::int64_t start, Sink sink, std::optional<std::uint32_t> chunk = std::nullopt);
  void write(std::string_view records);
  void close();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace voxact::detail
