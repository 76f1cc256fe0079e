#include <dlfcn.h>

#include <algorithm>
#include <iostream>
#include <optional>

#include "cli/commands.h"
#include "runtime/self_test.h"

namespace voxact::cli {
namespace {

/// Asks the driver itself, so that a CPU-only build can say what it is missing.
class Driver {
 public:
  [[nodiscard]] std::string version() const {
    int number = 0;
    if (!call("cuDriverGetVersion", &number)) return "none (libcuda.so.1 did not load)";
    return "for CUDA " + std::to_string(number / 1000) + '.' + std::to_string(number % 1000 / 10);
  }

  [[nodiscard]] std::string name(int index) const {
    std::array<char, 256> letters = {};
    int device = 0;
    const bool named =
        call("cuInit", 0U) && call("cuDeviceGet", &device, index) &&
        call("cuDeviceGetName", letters.data(), static_cast<int>(letters.size()), device);
    return "GPU " + std::to_string(index) + (named ? std::string(", ") + letters.data() : "");
  }

 private:
  template <class... Arguments>
  bool call(const char* symbol, Arguments... arguments) const {
    void* const function = library_ != nullptr ? dlsym(library_, symbol) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
};

bool passes(Device device, const std::string& name) try {
  std::cout << '\n' << name << ':' << std::flush;
  const std::vector<detail::PathTest> tests = detail::self_test(device);
  for (std::size_t at = 0; at < tests.size(); ++at) {
    const auto& [way, dtype, problem] = tests[at];
    const bool first = at == 0 || tests[at - 1].path != way;
    std::cout << (first ? "\n  " + std::string(path_name(way)) + ": " : ", ") << name_of(dtype)
              << (problem.empty() ? " ok" : " FAILED (" + problem + ')');
  }
  std::cout << '\n';
  return std::ranges::all_of(tests, &std::string::empty, &detail::PathTest::problem);
} catch (const Error& error) {
  std::cout << " FAILED (" << error.what() << ")\n";
  return false;
}

/// Absent if CUDA cannot start.
std::optional<int> count_gpus() try {
  const int gpus = cuda_device_count();
  std::cout << "GPUs:   " << gpus << " that this build can use\n";
  return gpus;
} catch (const DeviceError& error) {
  std::cout << "GPUs:   FAILED (" << error.what() << ")\n";
  return std::nullopt;
}

}  // namespace

int doctor() {
  const Driver driver;
  std::cout << "Build:  " << build_info() << "\nDriver: " << driver.version() << '\n';
  const std::optional<int> gpus = count_gpus();
  bool well = passes(Device::cpu(), "CPU") && gpus.has_value();
  for (int index = 0; index < gpus.value_or(0); ++index)
    well = passes(Device::cuda(index), driver.name(index)) && well;
  std::cout << "\nThe self-test " << (well ? "passed" : "failed") << ".\n";
  return well ? 0 : 1;
}

}  // namespace voxact::cli
