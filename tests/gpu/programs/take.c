/* A CUDA program that takes memory as its input says, and answers each line with one.
 *
 *   take LIBRARY [deep]    opens the driver by that name; built with -DLINKED, it is linked to it
 *
 *   start     makes a context on device 0: the status
 *   take N    N MiB: the status
 *   free      all that it has taken: 0
 *   info      the free and the total MiB
 *   fill N    N threads take 1 MiB at a time until they are refused: the MiB
 *   churn     takes and frees until it is killed, after an answer of 0
 *   fork      a child answers the following lines, until `exit`
 *   time      the nanoseconds of an allocation with its free, from the heap and from a pool, and of a launch
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CALLS(X)                                               \
    X(cuInit, (unsigned))                                      \
    X(cuDevicePrimaryCtxRetain, (void **, int))                \
    X(cuCtxSetCurrent, (void *))                               \
    X(cuMemAlloc_v2, (uint64_t *, size_t))                     \
    X(cuMemFree_v2, (uint64_t))                                \
    X(cuMemAllocAsync, (uint64_t *, size_t, void *))           \
    X(cuMemFreeAsync, (uint64_t, void *))                      \
    X(cuMemGetInfo_v2, (size_t *, size_t *))                   \
    X(cuLaunchKernel, (void))
#ifdef LINKED
#define DECLARE(name, parameters) int name parameters;
#define FIND(name, parameters)
#else
#define DECLARE(name, parameters) static int(*name) parameters;
#define FIND(name, parameters) *(void **)&name = dlsym(driver, #name);
#endif
CALLS(DECLARE)

#define MIB ((size_t)1 << 20)
#define TIME(work)                                             \
    do {                                                       \
        double best = 1e9;                                     \
        for (int round = 0; round < 50; round++) {             \
            double start = now();                              \
            for (int turn = 0; turn < 20000; turn++) { work; } \
            double each = (now() - start) / 20000;             \
            best = each < best ? each : best;                  \
        }                                                      \
        printf("%.1f ", best);                                 \
    } while (0)

static void *context;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void *fill(void *count) {
    uint64_t block;
    cuCtxSetCurrent(context);
    while (cuMemAlloc_v2(&block, MIB) == 0) __atomic_add_fetch((long *)count, 1, __ATOMIC_RELAXED);
    return NULL;
}

int main(int count, char **words) {
    (void)count, (void)words;
#ifndef LINKED
    void *driver = dlopen(words[1], RTLD_NOW | (count > 2 ? RTLD_DEEPBIND : 0));
    if (!driver) return puts("no driver"), 1;
#endif
    CALLS(FIND)
    uint64_t blocks[64], block;
    size_t taken = 0, number, free, total;
    char line[64];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (fgets(line, sizeof line, stdin) && strcmp(line, "exit\n")) {
        if (!strcmp(line, "start\n")) {
            int status = cuInit(0);
            if (!status) status = cuDevicePrimaryCtxRetain(&context, 0);
            printf("%d\n", status ? status : cuCtxSetCurrent(context));
        } else if (sscanf(line, "take %zu", &number) == 1) {
            int status = cuMemAlloc_v2(&blocks[taken], number * MIB);
            taken += !status;
            printf("%d\n", status);
        } else if (!strcmp(line, "free\n")) {
            while (taken) cuMemFree_v2(blocks[--taken]);
            puts("0");
        } else if (!strcmp(line, "info\n")) {
            cuMemGetInfo_v2(&free, &total);
            printf("%zu %zu\n", free / MIB, total / MIB);
        } else if (sscanf(line, "fill %zu", &number) == 1) {
            pthread_t threads[16];
            long filled = 0;
            for (size_t at = 0; at < number; at++) pthread_create(&threads[at], NULL, fill, &filled);
            for (size_t at = 0; at < number; at++) pthread_join(threads[at], NULL);
            printf("%ld\n", filled);
        } else if (!strcmp(line, "churn\n")) {
            for (puts("0");;)
                if (!cuMemAlloc_v2(&block, MIB - 1)) cuMemFree_v2(block);
        } else if (!strcmp(line, "fork\n")) {
            if (fork()) wait(NULL);
            puts("0");
        } else if (!strcmp(line, "time\n")) {
            TIME(cuMemAlloc_v2(&block, 256); cuMemFree_v2(block));
            TIME(cuMemAllocAsync(&block, 256, NULL); cuMemFreeAsync(block, NULL));
            TIME(cuLaunchKernel());
            puts("");
        }
    }
    return 0;
}
