#include "runtime/node_reader.h"

#include <algorithm>

#include "runtime/operation.h"

namespace voxact::detail {

void NodeReader::read(const Json& entry) {
  entry_ = &entry;
  const std::string& name = entry["op"].text();
  if (find_operation(name) == nullptr)
    entry.fail("is ", shown(name), ", which this version of Voxact does not know");
  if ((name == "points") != indices_.empty())
    entry.fail("is ", shown(name), ", but the points come first, and once");
  std::vector<int> inputs = entry["inputs"].wholes(0, static_cast<int>(indices_.size()) - 1);
  for (int& input : inputs) input = indices_[input];
  indices_.push_back(finish(name, std::move(inputs), dtype_of(entry)));
}

DType NodeReader::dtype_of(const Json& entry) const {
  if (!entry.has("dtype")) return graph_.info.dtype;
  const auto own = static_cast<DType>(entry["dtype"].choice("float16 bfloat16 float32 float64"));
  // A part that needs more digits than the caller chose keeps them.
  return source_.dtype && size_of(own) <= size_of(*source_.dtype) ? *source_.dtype : own;
}

int NodeReader::insert(std::string_view name, std::vector<int> inputs, DType dtype) {
  Node waiting = std::move(node_);
  const int index = finish(name, std::move(inputs), dtype);
  node_ = std::move(waiting);
  return index;
}

int NodeReader::finish(std::string_view name, std::vector<int> inputs, DType dtype) {
  const OperationKind& kind = *find_operation(name);
  node_ = {};
  node_.name = kind.name;
  node_.inputs = std::move(inputs);
  node_.dtype = dtype;
  node_.operation = kind.read(*this);

  const auto index = static_cast<int>(graph_.nodes.size());
  if (node_.rows == kItself) node_.rows = index;
  for (const int at : node_.inputs) {
    const Node& given = graph_.nodes[at];
    node_.varies |= given.varies;
    node_.follows_features |= given.is_features() ? !node_.is_features() : given.follows_features;
  }
  for (const int tensor : node_.tensors) node_.varies |= graph_.wants_gradient_of(tensor);
  node_.varies &= node_.is_features() && node_.operation->is_differentiable();
  if (node_.is("samples") && node_.inputs.empty() && !graph_.samples) graph_.samples = index;
  if (node_.is("input")) graph_.input_dtype = dtype;
  graph_.nodes.push_back(std::move(node_));
  return index;
}

void NodeReader::expect(std::string_view kinds) {
  if (node_.inputs.size() != kinds.size())
    entry_->fail("has ", node_.inputs.size(), " inputs, not ", kinds.size());
  for (std::size_t at = 0; at < kinds.size(); ++at) {
    const char kind = kinds[at];
    const bool features = kind == 'f' || kind == 'x';
    if (input(at).is_features() != features || !input(at).shape.empty() ||
        (kind == 's' && input(at).stride.empty())) {
      entry_->fail("needs ",
                   features      ? "features"
                   : kind == 's' ? "sites"
                                 : "rows",
                   " as its input ", at);
    }
    if (kind != 'f' || input(at).dtype == node_.dtype) continue;
    const std::pair key{node_.inputs[at], node_.dtype};
    if (!casts_.contains(key)) casts_[key] = insert("cast", {key.first}, key.second);
    node_.inputs[at] = casts_[key];
  }
}

void NodeReader::make_rows(std::vector<int> stride) {
  node_.rows = kItself;
  node_.stride = std::move(stride);
  for (const int at : node_.inputs) node_.rescaled |= graph_.nodes[at].rescaled;
}

void NodeReader::make_features(int coordinates, std::int64_t channels) {
  if (channels > kMaxChannels)
    entry_->fail("has ", channels, " channels, but the limit is ", kMaxChannels);
  if (channels < 1) entry_->fail("has no channels");
  node_.coordinates = coordinates;
  node_.rows = graph_.nodes[coordinates].rows;
  node_.channels = static_cast<int>(channels);
}

void NodeReader::make_features_by_row(std::int64_t channels) {
  for (std::size_t at = 0; at < node_.inputs.size(); ++at) {
    if (input(at).rows != input(0).rows)
      entry_->fail("combines features that lie on different rows");
  }
  make_features(input(0).coordinates, channels);
  node_.by_row = true;
}

void NodeReader::require_on_its_rows() const {
  if (input(0).rows != input(1).rows) entry_->fail("takes features that do not lie on its input 1");
}

std::vector<int> NodeReader::per_axis(const std::string& key, int axes) const {
  std::vector<int> values = entry()[key].wholes(1, kMostInt);
  if (std::ssize(values) != axes) entry()[key].fail("needs a value for each axis");
  return values;
}

Window NodeReader::kernel(const std::vector<int>& stride) {
  const Json kernel = entry()["kernel"];
  KernelShape shape{
      .size = kernel["size"].wholes(1, kMostInt),
      .stride = kernel["stride"].wholes(1, kMostInt),
      .dilation = kernel["dilation"].wholes(1, kMostInt),
      .region = static_cast<Region>(kernel["region"].choice("cube cross custom window")),
      .transposed = kernel["transposed"].flag(),
      .generative = kernel["generative"].flag()};
  if (kernel.has("padding")) shape.padding = kernel["padding"].wholes(0, kMostInt);
  if (kernel.has("bounds")) shape.bounds = kernel["bounds"].wholes(1, kMostInt);
  if (kernel.has("samples")) shape.samples = kernel["samples"].whole(0, kMostInt);
  for (const Json& offset : kernel["offsets"].items())
    shape.offsets.push_back(offset.wholes(-kMostInt, kMostInt));
  node_.kernel = std::move(shape);
  const std::string name = text("the kernel of node ", indices_.size());
  return {node_.kernel, stride, Checks(name, Device::cpu())};
}

std::array<double, 3> NodeReader::parameters(int count) const {
  const std::vector<Json> given = count > 0 ? entry()["parameters"].items() : std::vector<Json>();
  if (std::ssize(given) != count) entry_->fail("needs ", count, " parameters");
  std::array<double, 3> values = {};
  std::ranges::transform(given, values.begin(), &Json::real);
  return values;
}

NodeReader::Tensor NodeReader::tensor(const std::string& key,
                                      const std::vector<std::int64_t>& shape) {
  return use(key, shape, std::nullopt);
}

NodeReader::Tensor NodeReader::weight(const std::string& key,
                                      const std::vector<std::int64_t>& shape) {
  return use(key, shape, node_.dtype);
}

NodeReader::Tensor NodeReader::use(const std::string& key, const std::vector<std::int64_t>& shape,
                                   std::optional<DType> dtype) {
  const Json attribute = entry()[key];
  const std::string& name = attribute.text();
  const auto found = source_.shapes.find(name);
  if (found == source_.shapes.end()) attribute.fail("is ", shown(name), ", which the file lacks");
  const auto fits = [](std::int64_t given, std::int64_t wanted) {
    return wanted == 0 ? given <= kMaxChannels : given == wanted;
  };
  if (!std::ranges::equal(found->second, shape, fits)) {
    attribute.fail("has the shape ", tuple_text(found->second), ", which does not fit ",
                   tuple_text(shape));
  }
  const auto [known, is_new] = uses_.try_emplace({name, dtype}, graph_.tensors.size());
  if (is_new) graph_.tensors.push_back({name, dtype});
  node_.tensors.push_back(known->second);
  return {known->second, found->second};
}

int NodeReader::samples() {
  return graph_.samples ? *graph_.samples : insert("samples", {}, graph_.info.dtype);
}

}  // namespace voxact::detail
