/* C99 and C++. Runs functions of two objects on standard input, in a hostile floating-point mode
 * and on a painted stack, and writes their results. The status says which promise was broken. */
#define _POSIX_C_SOURCE 200112L
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "one/plans.h"
#include "two/plans.h"
#include "one/plans.h"

#define THREADS 3
#define PAINT 0x5a

static float x[MEAN_X_BYTES / 4], means[2][MEAN_Y_BYTES / 4], peaks[PEAK_Y_BYTES / 4];
static char room[MEAN_WORKSPACE_BYTES_FOR(THREADS) + PEAK_WORKSPACE_BYTES + 64];
static char stack[1 << 18];
static int status, tasks;

static uint64_t mode(void) {
#ifdef __aarch64__
    uint64_t control, flags;
    __asm__ volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(control), "=r"(flags));
    return control << 32 | flags;
#else
    return __builtin_ia32_stmxcsr();
#endif
}

/* Rounds up, flushes subnormals, has two flags set and, on x86, traps what is invalid. */
static uint64_t turn_hostile(void) {
#ifdef __aarch64__
    __asm__ volatile("msr fpcr, %0\n msr fpsr, %1" : : "r"((uint64_t)0x3400000), "r"((uint64_t)6));
#else
    __builtin_ia32_ldmxcsr(0xdf4c);
#endif
    return mode();
}

struct call { poolwright_task task; void *argument; size_t i; };

static void *serve(void *pointer) {
    struct call *call = (struct call *)pointer;
    uint64_t before = turn_hostile();
    call->task(call->argument, call->i);
    return mode() == before ? NULL : pointer;
}

static void parallel_for(void *context, poolwright_task task, void *argument, size_t count) {
    pthread_t threads[THREADS];
    struct call calls[THREADS];
    for (size_t i = 0; i < count; i++) {
        calls[i].task = task, calls[i].argument = argument, calls[i].i = i;
        pthread_create(&threads[i], NULL, serve, &calls[i]);
    }
    for (size_t i = 0; i < count; i++) {
        void *changed;
        pthread_join(threads[i], &changed);
        if (changed) status |= 1;
    }
    *(int *)context += (int)count;
}

static void *run(void *unused) {
    void *workspace = room + -(uintptr_t)room % POOLWRIGHT_WORKSPACE_ALIGNMENT;
    uint64_t before = turn_hostile();
    char *deepest = stack, *here = (char *)&workspace;
    if (mean(x, means[0], workspace) || peak(x, peaks, workspace)) status |= 2;
    while (*deepest == PAINT) deepest++;
    if (here - deepest > 128 + (MEAN_STACK_BYTES > PEAK_STACK_BYTES ? MEAN_STACK_BYTES : PEAK_STACK_BYTES))
        status |= 4;
    if (mean_parallel(x, means[1], workspace, THREADS, parallel_for, &tasks)) status |= 8;
    if (mode() != before) status |= 16;
    if (tasks != THREADS) status |= 32;
    return unused;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    size_t shape[] = MEAN_X_SHAPE;
    if (fread(x, sizeof *x, shape[0] * shape[1], stdin) != sizeof x / sizeof *x) return 64;
    memset(stack, PAINT, sizeof stack);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    if (pthread_create(&thread, &attributes, run, NULL) || pthread_join(thread, NULL)) return 64;
    fwrite(means, sizeof means, 1, stdout);
    fwrite(peaks, sizeof peaks, 1, stdout);
    return status;
}
