// PyTorch's headers need only this of cublas_v2.h, which its CUDA packages alone cannot compile.
#pragma once

using cublasHandle_t = struct cublasContext*;
