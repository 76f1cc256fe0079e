// Signals that end the command.
#pragma once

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

  /// Throws if one has come, so that destructors clean up before it takes effect.
  static void stop_if_signalled();
};

}  // namespace voxact::cli
