/* mpi_rounds KIB: see rounds.h. MPI's calls abort on an error. */
#include <mpi.h>

#include "tests/bench/programs/rounds.h"

static void barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcast(void *data, size_t size)
{
    MPI_Bcast(data, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

int main(int count, char **arguments)
{
    int rank;

    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    time_rounds(rank, count, arguments);
    return MPI_Finalize();
}
