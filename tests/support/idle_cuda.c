/* The few CUDA calls that must answer something before onnxruntime will make a session.
   idle_cuda.py defines every other one to do nothing. */
#include <stdlib.h>
#include <string.h>

#define DEVICES 2
#define INVALID_DEVICE 101
#define ALLOCATES(name) int name(void **out, size_t size) { *out = calloc(1, size + 1); return 0; }
#define CREATES(name) int name(void **out) { *out = calloc(1, 64); return 0; }

ALLOCATES(cudaMalloc)
ALLOCATES(cudaMallocHost)
ALLOCATES(cudaHostAlloc)
CREATES(cublasCreate_v2)
CREATES(cublasLtCreate)
CREATES(cudnnCreate)
CREATES(cudnnCreateTensorDescriptor)
CREATES(cudnnCreateFilterDescriptor)
CREATES(cudnnCreateRNNDescriptor)
CREATES(cudnnCreateDropoutDescriptor)
CREATES(cudaStreamCreateWithFlags)

static __thread int current;

int cudaFree(void *memory) { free(memory); return 0; }
int cudaGetDeviceCount(int *count) { *count = DEVICES; return 0; }
int cudaGetDevice(int *device) { *device = current; return 0; }
int cudaSetDevice(int device) { current = device; return device < DEVICES ? 0 : INVALID_DEVICE; }
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = 1ul << 34; return 0; }
const char *cudaGetErrorString(int code) { return "the stand-in refused"; }
const char *cudaGetErrorName(int code) { return "cudaErrorStandIn"; }
const char *cudnnGetErrorString(int code) { return "the stand-in refused"; }
size_t cudnnGetVersion(void) { return 91000; }

int cudnnGetTensorNdDescriptor(void *tensor, int most, int *type, int *rank, int *sizes, int *strides) {
    *type = 0;
    *rank = most;
    for (int axis = 0; axis < most; axis++) sizes[axis] = strides[axis] = 1;
    return 0;
}

int cudnnDropoutGetStatesSize(void *handle, size_t *size) { *size = 64; return 0; }
