#include "support/model_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <numeric>

#include "core/checks.h"

namespace voxact::test {
namespace {

using detail::text;

std::string list_of(const std::vector<int>& values) {
  std::string list;
  for (const int value : values) list += text(list.empty() ? "" : ",", value);
  return "[" + list + "]";
}

std::string with_quotes(std::string json) {
  std::ranges::replace(json, '\'', '"');
  return json;
}

}  // namespace

int ModelFile::add(const std::string& op, const std::vector<int>& inputs,
                   const std::string& attributes) {
  nodes_ += text(count_ > 0 ? "," : "", "{'op':'", op, "','inputs':", list_of(inputs),
                 attributes.empty() ? "" : ",", attributes, "}");
  return count_++;
}

std::string ModelFile::tensor(const std::string& key, const std::vector<int>& shape,
                              std::vector<float> values) {
  const std::size_t first = values_.size();
  const std::size_t count = std::reduce(shape.begin(), shape.end(), 1, std::multiplies());
  while (values.size() < count)
    values.push_back(std::sin(static_cast<float>(first + 3 * values.size())) / 2);
  values_.insert(values_.end(), values.begin(), values.end());
  tensors_ += text(",'t", first, "':{'dtype':'F32','shape':", list_of(shape), ",'data_offsets':[",
                   4 * first, ",", 4 * values_.size(), "]}");
  return text("'", key, "':'t", first, "'");
}

std::string ModelFile::kernel(int size, int stride, bool transposed, bool generative) {
  return text(std::boolalpha, "'kernel':{'region':'cube','size':[", size, "],'stride':[", stride,
              "],'dilation':[1],'offsets':[],'transposed':", transposed,
              ",'generative':", generative, "}");
}

std::string ModelFile::bytes(const std::string& settings, const std::vector<int>& outputs) const {
  const std::string graph = text("{", settings, ",'dtype':'float32','outputs':", list_of(outputs),
                                 ",'nodes':[", nodes_, "]}");
  const std::string header = with_quotes(
      text("{'__metadata__':{'voxact.version':'1','voxact.graph':", std::quoted(with_quotes(graph)),
           "}", tensors_, "}"));
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(reinterpret_cast<const char*>(values_.data()), 4 * values_.size());
}

Model load_model(const std::string& bytes, const ModelOptions& options) {
  const auto path = std::filesystem::path(::testing::TempDir()) / text("voxact_model_", getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  Model model = Model::load(path, options);
  std::filesystem::remove(path);
  return model;
}

std::string model_of_everything() {
  ModelFile file;
  const auto conv = [&](int x, int from, int onto, const std::string& kernel, int volume,
                        int groups = 1) {
    return file.add(
        "conv", {x, from, onto},
        text(kernel, ",'groups':", groups, ",", file.tensor("weight", {volume, 8 / groups, 8})));
  };
  const auto move = [&](const char* op, const std::vector<int>& inputs, const char* match,
                        const char* reduction) {
    return file.add(op, inputs, text("'match':'", match, "','reduction':'", reduction, "'"));
  };
  const auto linear = [&](int x, int in, int out) {
    return file.add("linear", {x}, file.tensor("weight", {in, out}));
  };
  const std::string down = ModelFile::kernel(2, 2);
  const std::string grow = ModelFile::kernel(3, 2, true, true);

  const int points = file.add("points");
  const int fine = file.add("voxelize", {points}, "'stride':[1,1]");
  const int coarse = file.add("after", {fine}, down);
  const int thirds = file.add("after", {fine}, ModelFile::kernel(3, 3));
  const int grown = file.add("after", {coarse}, grow);
  const int cropped = file.add("crop", {coarse}, "'size':[3,4]");
  const int rescaled = file.add("rescale", {cropped}, "'stride':[1,1]");
  const int corners = file.add("corners", {points}, "'stride':[4,2]");
  const int samples = file.add("samples");

  const int input =
      linear(file.add("cat", {file.add("input"), file.add("abs", {file.add("input")})}), 16, 8);
  const int x = conv(move("scatter", {input, points, fine}, "cell", "mean"), fine, fine,
                     ModelFile::kernel(3), 9);
  const int normed = file.add("instance_norm", {x}, "'parameters':[1]");
  const int low = file.add("gelu", {conv(normed, fine, coarse, down, 4)});
  const int up = conv(low, coarse, fine, ModelFile::kernel(2, 2, true), 4, 2);
  const int scaled = file.add("affine", {file.add("mul", {up, normed})},
                              file.tensor("scale", {8}) + "," + file.tensor("bias", {8}));
  const int joined = file.add(
      "cat", {file.add("relu", {file.add("add", {scaled, x})}, "'parameters':[0.1]"), x, x});
  const int inside =
      file.add("pool", {low, coarse, cropped}, ModelFile::kernel(3) + ",'reduction':'mean'");
  const int splat = move("scatter", {input, points, corners}, "corners", "sum");
  return file.bytes(
      "'dimension':2,'channels':8",
      {file.add("softmax", {linear(file.add("columns", {joined}, "'first':3,'count':17"), 17, 5)}),
       file.add("pool", {x, fine, thirds}, ModelFile::kernel(3, 3) + ",'reduction':'max'"),
       conv(low, coarse, grown, grow, 9, 8),
       conv(inside, rescaled, rescaled, ModelFile::kernel(3), 9, 4),
       move("gather", {inside, cropped, points}, "cell", "sum"),
       move("gather", {splat, corners, points}, "corners", "sum"),
       move("scatter", {input, points, fine}, "cell", "first"),
       move("gather", {x, fine, points}, "cell", "first"),
       move("scatter", {input, points, fine}, "cell", "last"),
       move("scatter", {x, fine, samples}, "sample", "mean"),
       move("scatter", {input, points, samples}, "sample", "max")});
}

}  // namespace voxact::test
