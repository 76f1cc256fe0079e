#pragma once

namespace voxact::binding {

/// A static object that is never destroyed.
template <class T>
union Lasting {
  Lasting() noexcept : value() {}
  ~Lasting() {}

  T value;
};

}  // namespace voxact::binding
