// Checks an allreduce, then passes 4 MiB from each rank to the next and checks every word.
#include <mpi.h>
#include <stdio.h>

enum { kWords = 1 << 20, kSummed = 1000 };
static int outgoing[kWords], incoming[kWords];

static int WordOf(int rank, int index) { return index * 31 + rank; }

int main(int argc, char** argv) {
  int rank, ranks, wrong = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 0; i < kWords; ++i) outgoing[i] = WordOf(rank, i);

  MPI_Allreduce(outgoing, incoming, kSummed, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < kSummed; ++i) {
    for (int other = 0; other < ranks; ++other) incoming[i] -= WordOf(other, i);
    wrong += incoming[i] != 0;
  }

  const int previous = (rank + ranks - 1) % ranks;
  MPI_Sendrecv(outgoing, kWords, MPI_INT, (rank + 1) % ranks, 0, incoming, kWords, MPI_INT,
               previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < kWords; ++i) wrong += incoming[i] != WordOf(previous, i);

  printf("rank %d is %s\n", rank, wrong ? "wrong" : "right");
  MPI_Finalize();
  return wrong != 0;
}
