// Any bytes are either refused, or a model that runs or refuses to.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runtime/executor.h"
#include "voxact/error.h"

namespace {

using namespace voxact;
using namespace voxact::detail;

/// A valid model may ask for any amount of memory, and so of time. This cuts such runs short.
class SmallAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) override {
    if (bytes > left_) throw OutOfMemory("over the fuzzer's budget");
    left_ -= bytes;
    const auto memory = heap_->allocate<std::byte>(static_cast<std::int64_t>(bytes));
    return {memory.data(), [memory](void* /*held*/) {}};
  }

 private:
  std::unique_ptr<Backend> heap_ = make_backend({});
  std::size_t left_ = 2 << 20;
};

void run(Program program) {
  constexpr std::int64_t kPoints = 4;
  const std::int64_t width = 1 + program.graph.info.dimension;
  const std::int64_t channels = program.graph.info.channels;
  std::vector<float> coordinates(kPoints * width);
  for (std::size_t at = 0; at < coordinates.size(); ++at)
    coordinates[at] = static_cast<float>(at * at % 5) / 2;
  const float one = 1;
  ConstTensorView features = make_view(&one, {kPoints, channels});
  features.strides = {};
  Executor executor(std::make_shared<Program>(std::move(program)),
                    {{.allocator = std::make_shared<SmallAllocator>()}});
  executor.run(make_view(coordinates.data(), {kPoints, width}), features);
  executor.rows_of_points();
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

/// Most changes go to the header alone and keep its length right, so that they reach the graph.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  std::uint64_t length = 0;
  if (size > sizeof length && size <= most) std::memcpy(&length, data, sizeof length);
  if (seed % 16 == 0 || length == 0 || length > size - sizeof length)
    return LLVMFuzzerMutate(data, size, most);
  std::uint8_t* const header = data + sizeof length;
  const std::vector<std::uint8_t> tensors(header + length, data + size);
  length = LLVMFuzzerMutate(header, length, most - sizeof length - tensors.size());
  std::memcpy(data, &length, sizeof length);
  return std::ranges::copy(tensors, header + length).out - data;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    run(load_program({reinterpret_cast<const char*>(data), size}, {}));
  } catch (const InvalidArgument&) {
    return 0;
  } catch (const OutOfMemory&) {
    return 0;
  }
  return 0;
}
