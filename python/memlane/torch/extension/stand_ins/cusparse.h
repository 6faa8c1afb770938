// PyTorch's headers need only this of cusparse.h, which its CUDA packages alone cannot compile.
#pragma once

using cusparseHandle_t = struct cusparseContext*;
