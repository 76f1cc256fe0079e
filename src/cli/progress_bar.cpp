#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iomanip>
#include <iostream>

#include "cli/commands.h"
#include "core/checks.h"

namespace voxact::cli {
namespace {

using detail::text;

constexpr const char* kEraseLine = "\r\x1b[K";

/// A line that wraps cannot be erased.
std::size_t longest_line() {
  winsize size = {};
  return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

}  // namespace

ProgressBar::ProgressBar() : on_a_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (!stage_.empty()) std::cerr << kEraseLine;
}

void ProgressBar::show(std::string_view stage, std::int64_t done, std::int64_t total) {
  constexpr std::int64_t kCells = 20;
  if (!on_a_terminal_ || total == 0) return;
  const auto now = std::chrono::steady_clock::now();
  if (stage != stage_) start_ = now;
  stage_ = stage;
  std::string bar(kCells * done / total, '#');
  bar.resize(kCells, '.');
  std::string line =
      text(stage, " [", bar, "] ", 100 * done / total, "% of ", grouped(total), " points");
  const std::chrono::duration<double> spent = now - start_;
  if (done > 0 && done < total && spent.count() >= 1) {
    const auto left = static_cast<std::int64_t>(spent.count() * static_cast<double>(total - done) /
                                                static_cast<double>(done));
    line += text(", ", left / 60, ':', std::setfill('0'), std::setw(2), left % 60, " left");
  }
  std::cerr << kEraseLine + line.substr(0, longest_line());
}

}  // namespace voxact::cli
