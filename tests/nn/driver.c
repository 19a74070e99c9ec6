/* Calls one kernel of a library, so that a test can run it under an emulator: driver LIBRARY KERNEL.
   Each argument comes on standard input as two int64, a size and a value. A size of -1 means the value itself;
   otherwise so many bytes follow, and they are written to standard output after the call. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 24
#define EIGHT int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t
#define FROM(n) a[n], a[n + 1], a[n + 2], a[n + 3], a[n + 4], a[n + 5], a[n + 6], a[n + 7]

int main(int count, char **words) {
    void *library = dlopen(words[1], RTLD_LAZY);
    int (*kernel)(EIGHT, EIGHT, EIGHT) = library ? dlsym(library, words[2]) : NULL;
    if (!kernel) return fprintf(stderr, "%s\n", dlerror()), 2;
    int64_t a[MOST] = {0}, sizes[MOST], head[2];
    int given = 0;
    for (; given < MOST && fread(head, 8, 2, stdin) == 2; given++) {
        sizes[given] = head[0];
        a[given] = head[0] < 0 ? head[1] : (int64_t)malloc(head[0] + 1);
        if (head[0] > 0 && !fread((void *)a[given], head[0], 1, stdin)) return 3;
    }
    int result = kernel(FROM(0), FROM(8), FROM(16));
    for (int n = 0; n < given; n++)
        if (sizes[n] > 0) fwrite((void *)a[n], sizes[n], 1, stdout);
    return result;
}
