// Signals that end the command.
#pragma once

#include <filesystem>

namespace voxact::cli {

/// Call it once, before any `SignalDelay`. A file-size limit then fails the write that meets it.
void handle_signals();

/// While one lives, such a signal is only noted. It takes effect when the last is destroyed.
class SignalDelay {
 public:
  SignalDelay();
  SignalDelay(const SignalDelay&) = delete;
  SignalDelay& operator=(const SignalDelay&) = delete;
  ~SignalDelay();
};

/// Has such a signal remove `file` first, unless more files than a job has were named since. Call
/// it under the `SignalDelay` that covers the making of the file.
void remove_if_signalled(const std::filesystem::path& file);

}  // namespace voxact::cli
