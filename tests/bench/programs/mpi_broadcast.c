/* mpi_broadcast FILE: rank 0 reads it, and the others write it. MPI's calls abort on an error. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int count, char **arguments)
{
    struct stat status = {0};
    int rank;

    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    FILE *file = count == 2 ? fopen(arguments[1], rank == 0 ? "r" : "w") : NULL;
    if (!file || fstat(fileno(file), &status) < 0)
        err(EXIT_FAILURE, "cannot open the file");

    int size = (int)status.st_size;
    MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);

    char *data = malloc((size_t)size);
    if (!data || (rank == 0 && fread(data, (size_t)size, 1, file) != 1))
        err(EXIT_FAILURE, "cannot read the file");
    MPI_Bcast(data, size, MPI_BYTE, 0, MPI_COMM_WORLD);
    if ((rank > 0 && fwrite(data, (size_t)size, 1, file) != 1) || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot write the file");
    free(data);
    return MPI_Finalize();
}
