#pragma once

#include "voxact/context.h"
#include "voxact/convolution.h"
#include "voxact/coordinate_map.h"
#include "voxact/error.h"
#include "voxact/kernel_map.h"
#include "voxact/kernel_shape.h"
#include "voxact/tensor.h"
#include "voxact/verify.h"
#include "voxact/voxelize.h"
