#include "runtime/executor.h"

namespace voxact {

using namespace detail;

Session::Session(const Model& model, const SessionOptions& options)
    : executor_(std::make_unique<Executor>(model.program_, options)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

GraphChoice Session::graph_choice() const { return executor_->graph_choice(); }

std::vector<Output> Session::run(const ConstTensorView& coordinates,
                                 const ConstTensorView& features, const RunOptions& options) {
  return executor_->run(coordinates, features, options);
}

std::int64_t Session::copy_output(int index, const TensorView& buffer, void* stream) {
  return executor_->copy_output(index, buffer, stream);
}

}  // namespace voxact
