"""Makes a convolution read one row past its features, to show that memcheck's set-up sees it.

Only a tensor that lies about its own memory gets past the engine's checks.
"""

import torch

import voxact

ROWS, CHANNELS = 100, 32


class Overstated:
    def __init__(self, tensor):
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {
            "shape": (ROWS, CHANNELS)
        }


short = torch.ones(ROWS - 1, CHANNELS, dtype=torch.float16, device="cuda")
coordinates = torch.arange(4 * ROWS, device="cuda").view(ROWS, 4)
x = voxact.SparseTensor(torch.as_tensor(Overstated(short), device="cuda"), coordinates)
voxact.functional.conv(x, short.new_ones(27, CHANNELS, CHANNELS), voxact.KernelShape(3))
torch.cuda.synchronize()
