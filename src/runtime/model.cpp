#include "voxact/model.h"

#include "io/file.h"
#include "runtime/program.h"

namespace voxact {

Model Model::load(const std::filesystem::path& path, const ModelOptions& options) {
  return Model(detail::with_file(path, [&](std::string_view bytes) {
    return std::make_shared<const detail::Program>(detail::load_program(bytes, options));
  }));
}

const ModelInfo& Model::info() const { return program_->graph.info; }

}  // namespace voxact
