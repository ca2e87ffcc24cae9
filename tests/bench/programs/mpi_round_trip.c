/* round_trip.c in MPI, whose calls abort on an error. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

#include "tests/bench/programs/common.h"

static void pass(int rank, int sender, uint64_t *word)
{
    if (rank == sender)
        MPI_Send(word, 1, MPI_UINT64_T, !sender, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(word, 1, MPI_UINT64_T, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ++*word;
}

int main(void)
{
    uint64_t word = 0;
    double began = 0;
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int trip = -WARM_TRIPS; trip < TIMED_TRIPS; trip++) {
        began = trip == 0 ? seconds_now() : began;
        pass(rank, 0, &word);
        pass(rank, 1, &word);
    }
    if (rank == 0)
        printf("%.2f\n", (seconds_now() - began) / TIMED_TRIPS * 1e6);
    return MPI_Finalize();
}
