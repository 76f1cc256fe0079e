// Registration of operators. They live in torch.ops._voxact, which is private to the package.
#pragma once

#include <torch/csrc/stable/library.h>

#include <new>
#include <stdexcept>
#include <string>

#include "voxact/error.h"

namespace voxact::binding {

/// Every exception reaches Python as a RuntimeError, so its kind travels in front of its message.
template <auto kFunction>
void call_and_tag_errors(StableIValue* stack, std::uint64_t arguments, std::uint64_t results) {
  const auto tagged = [](const char* kind, const std::exception& error) {
    return std::runtime_error(std::string("[voxact ") + kind + "] " + error.what());
  };
  try {
    TORCH_BOX(kFunction)(stack, arguments, results);
  } catch (const InvalidArgument& error) {
    throw tagged("argument", error);
  } catch (const VerificationError& error) {
    throw tagged("verification", error);
  } catch (const OutOfMemory& error) {
    throw tagged("memory", error);
  } catch (const std::bad_alloc& error) {
    throw tagged("memory", error);
  }
}

template <auto kFunction>
inline constexpr auto kOperator = &call_and_tag_errors<kFunction>;

}  // namespace voxact::binding
