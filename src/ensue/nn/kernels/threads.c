/* How the kernels were built: from which sources, and whether they use threads. */
#include "common.h"

const uint32_t sources_digest = SOURCES_DIGEST;

#ifdef _OPENMP
int has_threads(void) { return 1; }
#else
int has_threads(void) { return 0; }
#endif

/* Whether two threads get two numbers. Were another OpenMP library in the process to answer omp_get_thread_num, both
   would get 0 and share their scratch space. */
int threads_are_distinct(void) {
    int threads = 0, numbers = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads, numbers)
    threads += 1, numbers += omp_get_thread_num();
    return numbers == threads - 1;
}
