/* Calls a kernel with Python's objects. ctypes would take longer over the arguments than most kernels take to run. */
#include <stddef.h>

#include "common.h"

/* From Python's stable ABI. It is declared here, so that building needs no Python headers. */
typedef struct PyObject PyObject;
typedef struct {
    void *buf;
    PyObject *obj;
    ptrdiff_t len, itemsize;
    int readonly, ndim;
    char *format;
    ptrdiff_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;
enum { PyBUF_RECORDS_RO = 0x1c };
PyObject *PyTuple_GetItem(PyObject *, ptrdiff_t), *PyObject_CallMethod(PyObject *, const char *, const char *, ...);
PyObject *PyErr_Occurred(void);
long long PyLong_AsLongLong(PyObject *);
int Py_IsNone(PyObject *), PyObject_CheckBuffer(PyObject *), PyObject_GetBuffer(PyObject *, Py_buffer *, int);
int PyBuffer_IsContiguous(const Py_buffer *, char);
void PyBuffer_Release(Py_buffer *), Py_DecRef(PyObject *), *PyEval_SaveThread(void), PyEval_RestoreThread(void *);

#define MOST 40 /* arguments */
#define EIGHT i64, i64, i64, i64, i64, i64, i64, i64
#define FROM(n) values[n], values[n + 1], values[n + 2], values[n + 3], values[n + 4], values[n + 5], values[n + 6], values[n + 7]

typedef int Kernel(i64, EIGHT, EIGHT, EIGHT, EIGHT, EIGHT);

/* Kinds are numpy's letters for types. '*' takes any type, and 'F' is float32 in rows that may lie apart. */
static int suits(const Py_buffer *array, char kind) {
    char letter = array->format[strlen(array->format) - 1];
    char found = strchr("efd", letter) ? letter : array->itemsize > 8 ? 0 : " bh i   q"[array->itemsize];
    if (kind == 'F') return found == 'f' && (array->shape[array->ndim - 1] < 2 || array->strides[array->ndim - 1] == 4);
    return (kind == '*' || kind == found) && PyBuffer_IsContiguous(array, 'C');
}

static i64 address_of_tensor(PyObject *tensor) {
    PyObject *number = PyObject_CallMethod(tensor, "data_ptr", NULL);
    i64 address = number ? PyLong_AsLongLong(number) : 0;
    Py_DecRef(number);
    return address;
}

/* `kinds` has a letter for each argument, and 'n' for an integer. Returns -1 if an array is not of its kind. */
int call_kernel(Kernel *kernel, const char *kinds, i64 threads, PyObject *arguments) {
    i64 values[MOST] = {0};
    Py_buffer arrays[MOST];
    int held = 0, result = 0;
    for (int n = 0; kinds[n] && !result; n++) {
        PyObject *each = PyTuple_GetItem(arguments, n);
        if (!each) break;
        if (kinds[n] == 'n') values[n] = PyLong_AsLongLong(each);
        else if (Py_IsNone(each)) continue;
        else if (!PyObject_CheckBuffer(each)) values[n] = address_of_tensor(each);
        else if (!PyObject_GetBuffer(each, arrays + held, PyBUF_RECORDS_RO)) {
            values[n] = (i64)arrays[held].buf;
            result = suits(arrays + held++, kinds[n]) ? 0 : -1;
        }
        if (PyErr_Occurred()) break;
    }
    if (!result && !PyErr_Occurred()) {
        void *state = PyEval_SaveThread();
        result = kernel(threads, FROM(0), FROM(8), FROM(16), FROM(24), FROM(32));
        PyEval_RestoreThread(state);
    }
    while (held) PyBuffer_Release(arrays + --held);
    return result;
}
