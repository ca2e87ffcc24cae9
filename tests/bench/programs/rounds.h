/*
 * What rounds.c and mpi_rounds.c share: each broadcasts KIB of memory five times, and rank 0 prints
 * the best seconds. A round is timed from one barrier to the end of the next, and every rank checks
 * every byte.
 */
#pragma once

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/programs/common.h"

/* Each of these ends the process if it fails. */
static void barrier(void);
static void broadcast(void *data, size_t size);

static uint64_t word_at(size_t index, uint64_t round)
{
    return index * UINT64_C(0x9e3779b97f4a7c15) + round;
}

static void time_rounds(int rank, int count, char **arguments)
{
    size_t size = count == 2 ? strtoul(arguments[1], NULL, 10) * 1024 : 0,
           words = size / sizeof(uint64_t);
    uint64_t *data = size > 0 ? malloc(size) : NULL;
    double best = 0;

    if (!data)
        errx(EXIT_FAILURE, "usage: rounds KIB");
    for (uint64_t round = 1; round <= 5; round++) {
        for (size_t i = 0; i < words; i++)
            data[i] = rank == 0 ? word_at(i, round) : 0;
        barrier();

        double began = seconds_now();
        broadcast(data, size);
        barrier();

        double seconds = seconds_now() - began;
        best = round == 1 || seconds < best ? seconds : best;
        for (size_t i = 0; i < words; i++)
            if (data[i] != word_at(i, round))
                errx(EXIT_FAILURE, "rank %d has a wrong copy", rank);
    }
    if (rank == 0)
        printf("%.6f\n", best);
    free(data);
}
