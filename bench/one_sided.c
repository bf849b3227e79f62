// The life of one MPI window: its creation, a put, atomics and its end. Rank 0 prints the time.
#include <mpi.h>
#include <stdio.h>

enum { kWords = 1 << 16, kAdditions = 50 };
static long exposed[kWords], outgoing[kWords];

int main(int argc, char** argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 0; i < kWords; ++i) outgoing[i] = i;
  MPI_Alltoall(outgoing, 1, MPI_LONG, exposed + 1, 1, MPI_LONG, MPI_COMM_WORLD);  // to connect
  MPI_Barrier(MPI_COMM_WORLD);

  const double start = MPI_Wtime();
  MPI_Win window;
  MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(outgoing + 1, kWords - 1, MPI_LONG, (rank + 1) % ranks, 1, kWords - 1, MPI_LONG, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Win_lock_all(0, window);
  for (long i = 0, one = 1, before; i < kAdditions; ++i) {
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, window);
    MPI_Win_flush(0, window);
  }
  MPI_Win_unlock_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_free(&window);
  if (rank == 0) printf("seconds %f\n", MPI_Wtime() - start);

  MPI_Finalize();
  return exposed[kWords - 1] != kWords - 1 || (rank == 0 && exposed[0] != (long)kAdditions * ranks);
}
