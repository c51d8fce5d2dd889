/* A stand-in for NVIDIA's driver, so that Taichi compiles real PTX on a machine with no GPU.
 *
 * No kernel runs. `counts` holds the launches and the modules loaded.
 * MOCK_PTX=FOLDER keeps each module's PTX there.
 * MOCK_NO_DEVICE=1 is a driver without a card, MOCK_BUSY=1 a card that gives no context, and
 * MOCK_OOM=1 one that refuses allocations over 1 MB.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

long counts[2];

int cuInit(int flags) { return getenv("MOCK_NO_DEVICE") ? 100 : 0; }
int cuDriverGetVersion(int *v) { *v = 12040; return 0; }
int cuDeviceGetCount(int *n) { *n = 1; return 0; }
int cuDeviceGet(int *d, void *i) { *d = 0; return 0; }
int cuDeviceGetName(char *name, int n, void *d) { strcpy(name, "mock"); return 0; }
int cuDeviceGetAttribute(int *v, unsigned a, void *d) {  /* an sm_86 card with 82 multiprocessors */
    *v = a == 75 ? 8 : a == 76 ? 6 : a == 16 ? 82 : a == 2 ? 1024 : a == 106 ? 16 : a == 97 ? 99000 : 1;
    return 0;
}
int cuDevicePrimaryCtxRetain(void **c, int d) { *c = (void *)1; return getenv("MOCK_BUSY") ? 2 : 0; }
int cuDevicePrimaryCtxRelease_v2(int d) { return 0; }
int cuCtxGetCurrent(void **c) { *c = (void *)1; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *all) { *free = *all = 1ul << 33; return 0; }
int cuMemAlloc_v2(void **p, size_t n) { *p = calloc(n + 1, 1); return 0; }
int cuMemAllocManaged(void **p, size_t n, unsigned f) { return cuMemAlloc_v2(p, n); }
int cuMemAllocAsync(void **p, size_t n, void *s) {
    return getenv("MOCK_OOM") && n > 1000000 ? 2 : cuMemAlloc_v2(p, n);
}
int cuMemFree_v2(void *p) { free(p); return 0; }
int cuMemFreeAsync(void *p, void *s) { free(p); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t n) { memcpy(to, from, n); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t n) { if (from) memcpy(to, from, n); return 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t n, void *s) { return cuMemcpyHtoD_v2(to, from, n); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t n, void *s) { return cuMemcpyDtoH_v2(to, from, n); }
int cuPointerGetAttribute(void *a, unsigned b, void *c) { return 1; }
int cuModuleLoadDataEx(void **module, const char *ptx) {
    if (getenv("MOCK_PTX")) {
        char name[4096];
        snprintf(name, sizeof name, "%s/%ld.ptx", getenv("MOCK_PTX"), counts[1]);
        FILE *file = fopen(name, "w");
        fputs(ptx, file);
        fclose(file);
    }
    counts[1]++;
    *module = (void *)1;
    return 0;
}
int cuModuleGetFunction(void **f, void *m, const char *name) { *f = (void *)1; return 0; }
int cuLaunchKernel() { counts[0]++; return 0; }
int cuGetErrorName(int e, const char **s) { *s = e == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuGetErrorString(int e, const char **s) { *s = "mock"; return 0; }

#define IDLE(name) int name() { return 0; }
IDLE(cuStreamSynchronize) IDLE(cuDeviceGetDefaultMemPool) IDLE(cuCtxCreate_v2)
IDLE(cuCtxSetCurrent) IDLE(cuCtxSetLimit) IDLE(cuStreamCreate) IDLE(cuMemcpyDtoD_v2)
IDLE(cuMemsetD8_v2) IDLE(cuMemsetD32_v2) IDLE(cuMemAdvise) IDLE(cuMemPoolSetAttribute)
IDLE(cuFuncGetAttribute) IDLE(cuOccupancyMaxActiveBlocksPerMultiprocessor) IDLE(cuFuncSetAttribute)
IDLE(cuEventCreate) IDLE(cuEventDestroy) IDLE(cuEventRecord) IDLE(cuEventSynchronize)
IDLE(cuEventElapsedTime) IDLE(cuImportExternalMemory) IDLE(cuExternalMemoryGetMappedBuffer)
IDLE(cuExternalMemoryGetMappedMipmappedArray) IDLE(cuMipmappedArrayGetLevel)
IDLE(cuSurfObjectCreate) IDLE(cuSignalExternalSemaphoresAsync) IDLE(cuWaitExternalSemaphoresAsync)
IDLE(cuImportExternalSemaphore)
