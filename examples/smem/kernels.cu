// The examples and their twins alone, each on the architectures that have its instructions.
#include "by_hand/transpose.cuh"
#if __CUDA_ARCH__ >= 800
#include "by_hand/matrix_product.cuh"
#endif
#if __CUDA_ARCH__ >= 900
#include "by_hand/matrix_vector.cuh"
#endif
