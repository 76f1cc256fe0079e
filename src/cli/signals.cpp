#include "cli/signals.h"

#include <atomic>
#include <csignal>

#include "voxact/error.h"

namespace voxact::cli {
namespace {

// Each side writes one and then reads the other, so a handler on any thread cannot miss a delay.
std::atomic<int> delays = 0;
std::atomic<int> pending = 0;

/// By the signal itself, so that a shell sees why and stops its own loop.
void end_if_signalled() {
  if (const int number = pending; number != 0) {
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
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU}) {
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

void SignalDelay::stop_if_signalled() {
  if (pending != 0) throw Error("stopped by a signal");
}

}  // namespace voxact::cli
