// PyTorch's headers need only this of cublasLt.h, which its CUDA packages alone cannot compile.
#pragma once

using cublasLtHandle_t = struct cublasLtContext*;
