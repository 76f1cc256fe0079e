#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <iostream>
#include <map>
#include <new>
#include <span>
#include <sstream>

#include "cli/commands.h"
#include "io/descriptor.h"

namespace voxact::cli {
namespace {

constexpr const char* kCloudFormats =
    "KITTI or nuScenes .bin, NPY, PLY, PCD, LAS, LAZ, PTX or text; - is standard input";

void add_reading(CLI::App& command, ReadOptions& reading) {
  command.add_option("--columns", reading.columns, "The float32 values per point in a .bin");
  command.add_option("--input-format", reading.extension,
                     "The extension that a pipe lacks, as in ptx");
}

std::string with_standard_input(const std::string& file) {
  return file == "-" ? "/dev/stdin" : file;
}

std::optional<Device> device_named(const std::string& name) {
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  int index = 0;
  const char* const end = name.data() + name.size();
  if (!name.starts_with("cuda:")) return std::nullopt;
  const auto [stop, error] = std::from_chars(name.data() + 5, end, index);
  return error == std::errc() && stop == end && index >= 0 ? std::optional(Device::cuda(index))
                                                           : std::nullopt;
}

/// A number, or a quotient such as 1/255.
std::optional<double> factor_in(const std::string& text) {
  const char* const end = text.data() + text.size();
  double above = 0;
  double below = 1;
  std::from_chars_result read = std::from_chars(text.data(), end, above);
  if (read.ec == std::errc() && read.ptr != end && *read.ptr == '/')
    read = std::from_chars(read.ptr + 1, end, below);
  const bool valid = read.ec == std::errc() && read.ptr == end && std::isfinite(above / below);
  return valid ? std::optional(above / below) : std::nullopt;
}

/// Each is FIELD=FACTOR, or FIELD,FIELD,...=FACTOR.
void add_scales(const std::vector<std::string>& given, LabelOptions& options) {
  for (const std::string& word : given) {
    const std::size_t sign = word.rfind('=');
    const auto factor = sign == std::string::npos ? std::nullopt : factor_in(word.substr(sign + 1));
    if (!factor) throw CLI::ValidationError("--scale", word + " is not like intensity=1/255");
    std::istringstream names(word.substr(0, sign) + ',');
    for (std::string name; std::getline(names, name, ',');) {
      if (!options.scales.emplace(name, *factor).second)
        throw CLI::ValidationError("--scale", name + " is given twice");
    }
  }
}

void add_size(CLI::App& command, const char* name, std::optional<std::int64_t>& bytes,
              const char* help) {
  std::map<std::string, double> units{{"b", 1}};
  for (int power = 1; const char letter : std::string_view("kmgt")) {
    units[{letter}] = units[{letter, 'i', 'b'}] = std::pow(1024, power);
    units[{letter, 'b'}] = std::pow(1000, power++);
  }
  const auto set = [name, &bytes](double size) {
    if (!(size >= 1000 && size <= 0x1p60))
      throw CLI::ValidationError(name, "it must be a size with a unit, as in 2G");
    bytes = static_cast<std::int64_t>(size);
  };
  command.add_option_function<double>(name, set, help)
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->type_name("SIZE");
}

CLI::App& add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Label each point of clouds with a model");
  command.add_option("MODEL", arguments.model, "A file from voxact.export")->required();
  command.add_option("CLOUD", arguments.clouds, kCloudFormats)
      ->required()
      ->transform(with_standard_input);
  command.add_option("-o,--out", arguments.out,
                     "A .ply, .npy, .label, .las or .laz file, or a folder");
  const auto set_scores = [&](const CLI::results_t& given) {
    arguments.scores = given.empty() ? "" : given[0];
    return true;
  };
  command
      .add_option(
          "--scores", set_scores,
          "Write each point's scores or features; by default to an .npy OUT, or beside another")
      ->expected(0, 1)
      ->type_name("[NPY]");
  command.callback([&] {
    if (arguments.out.empty() && arguments.scores.value_or("").empty())
      throw CLI::RequiredError("--out");
  });
  command.add_option("--format", arguments.format, "Of the files in a folder; default: ply")
      ->check(CLI::IsMember(std::vector<std::string>(kFormats.begin(), kFormats.end())));
  command
      .add_option(
          "--codes", arguments.codes,
          "Write these for the classes, as in ground=2,roof=6; in LAS, as its classification")
      ->delimiter(',')
      ->allow_extra_args(false);
  const auto set_preview = [&](const CLI::results_t& given) {
    arguments.preview = given.empty() ? "" : given[0];
    return true;
  };
  command.add_option("--preview", set_preview, "Draw a PNG, by default beside each output")
      ->expected(0, 1)
      ->type_name("[PNG]");
  command
      .add_option("--fields", arguments.reading.fields,
                  "Rename the clouds' fields, as in x,y,z,intensity")
      ->delimiter(',')
      ->allow_extra_args(false);
  const auto set_scales = [&](const std::vector<std::string>& given) {
    add_scales(given, arguments.labelling);
  };
  command
      .add_option_function<std::vector<std::string>>("--scale", set_scales,
                                                     "Multiply a field, as in intensity=1/255")
      ->type_name("FIELD=FACTOR")
      ->allow_extra_args(false);
  command.add_flag("--force", arguments.force, "Replace files that this command did not write");
  const auto set_dtype = [&](const CLI::results_t& given) {
    const auto* const found = std::ranges::find(kDTypeNames, given.back());
    arguments.loading.dtype = static_cast<DType>(found - kDTypeNames.begin());
    return true;
  };
  command.add_option("--dtype", set_dtype, "Default: the model's own")
      ->type_name("TEXT")
      ->check(CLI::IsMember(std::vector<std::string>(kDTypeNames.begin(), kDTypeNames.end())));
  const auto set_device = [&](const CLI::results_t& given) {
    arguments.device = device_named(given.back());
    return arguments.device.has_value();
  };
  command.add_option("--device", set_device, "Default: cuda if there is a GPU")
      ->type_name("cpu|cuda[:N]");
  command.add_option("--threads", arguments.threads, "On the CPU; default: one for each core")
      ->check(CLI::Range(1, 1024));
  add_size(command, "--memory", arguments.labelling.memory,
           "Run in tiles to stay within this, as in 2G; default: what is free");
  add_size(command, "--device-memory", arguments.labelling.device_memory,
           "The same for a GPU; default: what is free, up to --memory");
  add_reading(command, arguments.reading);
  return command;
}

/// A survey's tasks run on Python's executors.
[[noreturn]] void become_survey(std::span<char*> arguments) {
  std::array<std::string, 3> start{"python3", "-m", "voxact.survey"};
  std::vector<char*> words{start[0].data(), start[1].data(), start[2].data()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  throw Error("a survey needs python3 with the voxact package, but python3 cannot be started: " +
              detail::last_error());
}

int dispatch(int count, char** words) {
  if (count > 1 && std::string_view(words[1]) == "survey")
    become_survey({words + 2, words + count});
  CLI::App app("Runs sparse-convolution models on point clouds.", "voxact");
  app.set_version_flag("--version", build_info);
  app.require_subcommand(0, 1);

  RunArguments running;
  const CLI::App& run_command = add_run(app, running);

  CheckArguments checking;
  CLI::App& check_command = *app.add_subcommand("check", "Build and fully verify a cloud's maps");
  check_command.add_option("CLOUD", checking.cloud, kCloudFormats)
      ->required()
      ->transform(with_standard_input);
  check_command
      .add_option("--voxel-size", checking.voxel_sizes, "In the cloud's units: one, or X,Y,Z")
      ->required()
      ->delimiter(',')
      ->allow_extra_args(false);
  check_command.add_option("--levels", checking.levels, "Each is twice as coarse")
      ->check(CLI::Range(1, 20))
      ->capture_default_str();
  add_reading(check_command, checking.reading);

  InfoArguments asking;
  CLI::App& info_command = *app.add_subcommand("info", "Describe a model or a cloud");
  info_command.add_option("FILE", asking.file)->required()->transform(with_standard_input);
  info_command.add_flag("--json", asking.json, "As one JSON object");
  add_reading(info_command, asking.reading);

  app.add_subcommand("survey", "Label many files as one scene; needs the Python package");
  const CLI::App& doctor_command = *app.add_subcommand("doctor", "Test this build on this machine");
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (run_command.parsed()) return run(running);
  if (check_command.parsed()) return check(checking);
  if (info_command.parsed()) return info(asking);
  if (doctor_command.parsed()) return doctor();
  std::cerr << app.help();
  return 2;
}

}  // namespace
}  // namespace voxact::cli

int main(int count, char** words) try {
  const int status = voxact::cli::dispatch(count, words);
  if (!std::cout.flush()) throw voxact::Error("cannot write to standard output");
  return status;
} catch (const std::bad_alloc&) {
  std::cerr << "voxact: out of memory\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "voxact: " << error.what() << '\n';
  return 1;
}
