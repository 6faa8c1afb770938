// PyTorch's headers need only this of cusolverDn.h, which its CUDA packages alone cannot compile.
#pragma once

using cusolverDnHandle_t = struct cusolverDnContext*;
