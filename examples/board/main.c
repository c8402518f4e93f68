/* MobileNet-v1 in int8: reads a 224x224 RGB image of int8 codes, and writes 1000 logits. */
#include <stdio.h>

#include "mobilenet.h"

#define THREADS 4
#define LAYERS(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) \
    X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28)

/* A union is as large as the largest layer needs. */
#define ARRAYS(n) int8_t x##n[LAYER##n##_X_BYTES], y##n[LAYER##n##_Y_BYTES];
#define WORKSPACE(n) char room##n[LAYER##n##_WORKSPACE_BYTES_FOR(THREADS)];
static union { LAYERS(ARRAYS) } arrays[2];
static _Alignas(POOLWRIGHT_WORKSPACE_ALIGNMENT) union { LAYERS(WORKSPACE) } workspace;

static void parallel_for(void *context, poolwright_task task, void *argument, size_t count) {
    (void)context;
#pragma omp parallel for
    for (size_t i = 0; i < count; i++) task(argument, i);
}

int main(void) {
    if (fread(arrays[0].x0, LAYER0_X_BYTES, 1, stdin) != 1) {
        fprintf(stderr, "expected %d bytes on standard input\n", LAYER0_X_BYTES);
        return 1;
    }
#define RUN(n) \
    if (layer##n##_parallel(arrays[n % 2].x##n, arrays[1 - n % 2].y##n, &workspace, THREADS, \
                            parallel_for, NULL)) return 2;
    LAYERS(RUN)
    return fwrite(arrays[1].y28, LAYER28_Y_BYTES, 1, stdout) != 1;
}
