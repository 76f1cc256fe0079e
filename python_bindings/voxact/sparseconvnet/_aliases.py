"""For `import sparseconvnet`."""

import importlib
import sys

_MODULES = """activations averagePooling batchNormalization convolution deconvolution
    classificationTrainValidate
    denseToSparse dropout fullConvolution identity inputBatch ioLayers maxPooling metadata
    networkArchitectures networkInNetwork permutohedralSubmanifoldConvolution sequential
    shapeContext sparseConvNetTensor sparseToDense sparsify spectral_norm submanifoldConvolution
    tables unPooling"""


def register() -> None:
    """The package has all that SparseConvNet's submodules export, so it stands in for each."""
    dialect = importlib.import_module("voxact.sparseconvnet")
    for name in _MODULES.split():
        sys.modules[f"sparseconvnet.{name}"] = dialect
        vars(dialect).setdefault(name, dialect)
    sys.modules.update({f"sparseconvnet.{x}": vars(dialect)[x] for x in ("utils", "SCN")})
    sys.modules["sparseconvnet"] = dialect
