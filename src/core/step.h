// A step is a plain struct whose call operator handles one item. Each back end has one loop that
// runs any of those listed in src/steps/, so both follow the same code.
#pragma once

#include <cstddef>
#include <type_traits>

#include "voxact/error.h"

namespace voxact::detail {

/// Its address stands for the type.
template <class Body>
inline char step_kind = 0;

/// Refers to a step of any type, so that the code which runs one need not know the others.
struct Step {
  const char* kind;
  const void* body;
  std::size_t bytes;

  template <class Body>
  static Step of(const Body& body) {
    static_assert(std::is_trivially_copyable_v<Body>, "a step is a kernel's argument");
    return {&step_kind<Body>, &body, sizeof body};
  }

  template <class Body>
  [[nodiscard]] const Body* get_if() const {
    return kind == &step_kind<Body> ? static_cast<const Body*>(body) : nullptr;
  }
};

template <class... Bodies>
struct StepList {
  /// Calls `visitor` with the step's own type. Returns false if that is not in this list.
  template <class Visitor>
  static bool visit(const Step& step, const Visitor& visitor) {
    return (visit_as<Bodies>(step, visitor) || ...);
  }

 private:
  template <class Body, class Visitor>
  static bool visit_as(const Step& step, const Visitor& visitor) {
    const Body* const body = step.get_if<Body>();
    if (body != nullptr) visitor(*body);
    return body != nullptr;
  }
};

[[noreturn]] inline void fail_unlisted_step() {
  throw Error("a step is missing from the lists in src/steps/; this is a fault in Voxact");
}

}  // namespace voxact::detail
