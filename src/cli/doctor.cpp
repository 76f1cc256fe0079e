#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/utsname.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>

#include "cli/commands.h"
#include "io/laszip.h"
#include "runtime/self_test.h"

namespace voxact::cli {
namespace {

/// Asks the driver itself, so that a CPU-only build can say what it is missing.
class Driver {
 public:
  [[nodiscard]] std::string version() const {
    int number = 0;
    if (!call("cuDriverGetVersion", &number)) return "none (libcuda.so.1 did not load)";
    std::string release;
    std::ifstream("/sys/module/nvidia/version") >> release;
    return (release.empty() ? "" : release + ", ") + "for CUDA " + std::to_string(number / 1000) +
           '.' + std::to_string(number % 1000 / 10);
  }

  [[nodiscard]] std::string name(int index) const {
    std::array<char, 256> letters = {};
    int device = 0;
    const bool named =
        call("cuInit", 0U) && call("cuDeviceGet", &device, index) &&
        call("cuDeviceGetName", letters.data(), static_cast<int>(letters.size()), device);
    return "GPU " + std::to_string(index) + (named ? std::string(", ") + letters.data() : "");
  }

  /// A line about a GPU, or nothing if the driver does not answer.
  [[nodiscard]] std::string hardware(int index) const {
    // Of CUdevice_attribute.
    constexpr int kMultiprocessors = 16;
    constexpr int kMajor = 75;
    constexpr int kMinor = 76;
    int device = 0;
    std::size_t bytes = 0;
    if (!call("cuDeviceGet", &device, index) || !call("cuDeviceTotalMem_v2", &bytes, device))
      return "";
    const auto attribute = [&](int which) {
      int value = 0;
      return call("cuDeviceGetAttribute", &value, which, device) ? std::to_string(value) : "?";
    };
    return "\n  sm_" + attribute(kMajor) + attribute(kMinor) + ", " + attribute(kMultiprocessors) +
           " multiprocessors, " + std::to_string(bytes >> 20) + " MiB";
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

std::string system_name() {
  utsname names = {};
  uname(&names);
  return std::string(names.sysname) + ' ' + names.release + ", " + names.machine + ", glibc " +
         gnu_get_libc_version();
}

/// A machine often has several copies of these, and a wrong one is a common cause of failure.
void list_cuda_libraries() {
  const auto show = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    if (name.starts_with("libcublas") || name.starts_with("libcusparse"))
      std::cout << "  loaded " << library->dlpi_name << '\n';
    return 0;
  };
  dl_iterate_phdr(show, nullptr);
}

bool passes(Device device, const std::string& heading) try {
  std::cout << '\n' << heading << std::flush;
  bool well = true;
  std::string family;
  detail::self_test(device, [&](const detail::FamilyTest& test) {
    std::cout << (test.family != family ? "\n  " + test.family + ": " : ", ") << test.variant
              << (test.problem.empty() ? " ok" : " FAILED (" + test.problem + ')') << std::flush;
    family = test.family;
    well = well && test.problem.empty();
  });
  std::cout << '\n';
  return well;
} catch (const Error& error) {
  std::cout << "\n  FAILED (" << error.what() << ")\n";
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
  std::cout << "Build:  " << build_info() << "\nSystem: " << system_name()
            << "\nDriver: " << driver.version() << '\n';
  std::cout << "LASzip: "
            << detail::laszip_version().value_or("none, so LAZ cannot be read or written") << '\n';
  const std::optional<int> gpus = count_gpus();
  bool well = passes(Device::cpu(), "CPU:") && gpus.has_value();
  for (int index = 0; index < gpus.value_or(0); ++index) {
    const std::string heading = driver.name(index) + ':';
    well = passes(Device::cuda(index), heading + driver.hardware(index)) && well;
  }
  list_cuda_libraries();
  std::cout << "\nThe self-test " << (well ? "passed" : "failed") << ".\n";
  return well ? 0 : 1;
}

}  // namespace voxact::cli
