// The subcommands. Each returns the exit status, or throws what went wrong.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "voxact/voxact.h"

namespace voxact::cli {

using std::filesystem::path;

/// In the order of DType.
inline constexpr std::array kDTypeNames{"float16", "bfloat16", "float32", "float64"};

/// Of a file of labels.
inline constexpr std::array kFormats{"ply", "npy", "label", "las", "laz"};

inline const char* name_of(DType dtype) { return kDTypeNames.at(static_cast<std::size_t>(dtype)); }

/// "94,444".
inline std::string grouped(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

struct RunArguments {
  path model;
  std::vector<path> clouds;
  path out;                     ///< It may be empty if `scores` names a file.
  std::optional<path> scores;   ///< Empty: in each output that is an .npy, and else beside it.
  std::string format;           ///< One of `kFormats`, or empty.
  std::optional<path> preview;  ///< Empty: beside each output.
  std::vector<std::string> codes;
  ReadOptions reading;
  ModelOptions loading;
  LabelOptions labelling;
  std::optional<int> threads;
  bool force = false;
  std::optional<Device> device;  ///< Absent: the first GPU, if there is one.
};

struct CheckArguments {
  path cloud;
  std::vector<double> voxel_sizes;  ///< One for all three axes, or one for each.
  int levels = 5;
  ReadOptions reading;
};

struct InfoArguments {
  path file;
  bool json = false;
  ReadOptions reading;
};

int run(const RunArguments& arguments);
int check(const CheckArguments& arguments);
int info(const InfoArguments& arguments);
int doctor();

}  // namespace voxact::cli
