#include "io/score_file.h"

#include <cmath>

#include "core/element.h"

namespace voxact::detail {

ScoreFile::ScoreFile(const std::filesystem::path& path, std::int64_t points, int channels,
                     DType dtype)
    : OutputFile(path), type_{'f', dtype == DType::kFloat64 ? 8 : 4}, channels_(channels) {
  if (points < 0 || channels < 1 || channels > kMaxChannels)
    refuse("scores cannot have the shape [", points, ", ", channels, "]");
  written_.resize(points);
  staged.append(npy_header(text("<f", type_.bytes), {points, channels}));
  start_ = staged.size();
}

void ScoreFile::write(std::span<const std::int64_t> points, const ConstTensorView& scores) {
  if (scores.device != Device::cpu() || scores.dtype > DType::kFloat64 || scores.rank != 2 ||
      scores.shape[0] != std::ssize(points) || scores.shape[1] != channels_) {
    refuse("the scores are ", scores.dtype, ' ', shape_text(scores), " on ", scores.device,
           ", but must be floats of [", points.size(), ", ", channels_, "] on the CPU");
  }
  const ConstMatrix matrix = as_matrix(scores);
  for (std::int64_t at = 0; at < std::ssize(points); ++at) {
    if (points[at] < 0 || points[at] >= std::ssize(written_))
      refuse("there is no point ", points[at], " among ", written_.size());
    char* const row = row_of(points[at]);
    for (int channel = 0; channel < channels_; ++channel)
      type_.store(matrix.load<double>(at, channel), row + channel * type_.bytes);
  }
}

void ScoreFile::complete() {
  for (std::int64_t point = 0; point < std::ssize(written_); ++point) {
    if (written_[point]) continue;
    char* const row = row_of(point);
    for (int channel = 0; channel < channels_; ++channel)
      type_.store(NAN, row + channel * type_.bytes);
  }
  flush();
}

char* ScoreFile::row_of(std::int64_t point) {
  const std::int64_t size = channels_ * type_.bytes;
  const std::int64_t at = start_ + point * size;
  if (at != pending_at_ + std::ssize(pending_) || std::ssize(pending_) >= kBlockBytes) {
    flush();
    pending_at_ = at;
  }
  written_[point] = true;
  pending_.resize(pending_.size() + size);
  return &pending_[pending_.size() - size];
}

void ScoreFile::flush() {
  staged.write_at(pending_at_, pending_);
  pending_.clear();
}

}  // namespace voxact::detail
