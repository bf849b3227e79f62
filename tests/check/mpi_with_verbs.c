// An MPI program that also calls verbs itself, as touch_target.c does.
#include <mpi.h>

#define main TouchTarget
#include "touch_target.c"
#undef main

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Barrier(MPI_COMM_WORLD);
  const int status = TouchTarget(argc, argv);
  MPI_Finalize();
  return status;
}
