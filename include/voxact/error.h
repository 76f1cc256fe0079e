#pragma once

#include <stdexcept>

#include "voxact/export.h"

namespace voxact {

/// The base of everything the engine throws.
class VOXACT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call was given bad input. It wrote to no output, and the next call works.
class VOXACT_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A map, or at the full level a result, failed verification. No kernel followed a failed map.
class VOXACT_API VerificationError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. What the call had allocated is released.
class VOXACT_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// CUDA or one of its libraries failed, or this build cannot run on the device.
class VOXACT_API DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace voxact
