#include "cli/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>

namespace voxact::cli {
namespace {

// Each side writes one and then reads the other, so a handler on any thread cannot miss a delay.
std::atomic<int> delays = 0;
std::atomic<int> pending = 0;

// They change only during a delay, when no handler reads them.
std::array<std::array<char, PATH_MAX>, 3> partial_files = {};
std::size_t files_named = 0;

/// By the signal itself, so that a shell sees why and stops its own loop.
void end_if_signalled() {
  if (const int number = pending; number != 0) {
    for (const auto& file : partial_files) unlink(file.data());
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

void note(int number) {
  pending = number;
  if (delays == 0) end_if_signalled();
}

}  // namespace

void handle_signals() {
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int number :
       {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU}) {
    // One that was ignored, as under nohup, stays so.
    if (std::signal(number, SIG_IGN) != SIG_IGN) std::signal(number, note);
  }
}

SignalDelay::SignalDelay() {
  if (delays++ == 0) end_if_signalled();
}

SignalDelay::~SignalDelay() {
  if (--delays == 0) end_if_signalled();
}

void remove_if_signalled(const std::filesystem::path& file) {
  auto& name = partial_files[files_named++ % partial_files.size()];
  name[file.native().copy(name.data(), name.size() - 1)] = '\0';
}

}  // namespace voxact::cli
