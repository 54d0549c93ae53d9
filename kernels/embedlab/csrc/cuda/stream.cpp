// The only file of the CUDA library that sees torch.
#include <c10/cuda/CUDAStream.h>

#include "cuda/runtime.h"

CUstream_st* embedlab::gpu::current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }
