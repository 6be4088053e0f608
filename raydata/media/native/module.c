/* The Python module raydata.media._kernel. raydata/media/kernel.py is its only caller. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "encode.h"
#include "module.h"
#include "steps/augment.h"
#include "sums.h"

/* The same number as in kernel.py, which refuses a module that was built from other sources. */
#define INTERFACE 2

/* After a call, a workspace gives back the buffers that are larger than this. */
#define KEPT_BYTES (32 << 20)

/* The GIL guards these. */
static const Routines *fastest, *chosen;
static Workspace *idle;

Workspace *take_workspace(void) {
    Workspace *workspace = idle ? idle : calloc(1, sizeof *workspace);
    if (!workspace) {
        PyErr_NoMemory();
        return NULL;
    }
    idle = workspace->next;
    workspace->routines = chosen;
    return workspace;
}

void return_workspace(Workspace *workspace) {
    trim_workspace(workspace, KEPT_BYTES);
    workspace->next = idle;
    idle = workspace;
}

/* One picture of a batch. */
typedef struct {
    Job job;
    int canvas_width, canvas_height;
    Py_ssize_t index; /* in the output array */
    bool done;
    size_t encoded_end;
} Item;

/* Files are `bytes` in a tuple of tuples, so nothing can change or free them during the call. */
static Item *parse_items(PyObject *jobs, Py_ssize_t *count) {
    *count = PyTuple_Size(jobs);
    Item *items = PyMem_Calloc(*count, sizeof *items);
    if (!items)
        return (Item *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < *count; i++) {
        Item *item = &items[i];
        Job *job = &item->job;
        PyObject *file;
        int swap, across, down, checked, bicubic;
        if (!PyArg_ParseTuple(PyTuple_GetItem(jobs, i), "nS(dddd)(ii)(ii)pppipp", &item->index,
                              &file, &job->left, &job->top, &job->right, &job->bottom, &job->width,
                              &job->height, &item->canvas_width, &item->canvas_height, &swap,
                              &across, &down, &job->shrink, &checked, &bicubic)) {
            PyMem_Free(items);
            return NULL;
        }
        job->data = (const uint8_t *)PyBytes_AsString(file);
        job->size = PyBytes_Size(file);
        job->swap = swap;
        job->across = across;
        job->down = down;
        job->checked = checked;
        job->bicubic = bicubic;
    }
    return items;
}

bool view_picture(const Py_buffer *array, int dimensions, const char *format, Picture *picture) {
    if (array->ndim != dimensions || !array->format || strcmp(array->format, format) != 0) {
        PyErr_Format(PyExc_ValueError, "expected %d axes of type '%s'", dimensions, format);
        return false;
    }
    const Py_ssize_t *shape = array->shape + dimensions - 3;
    const Py_ssize_t *strides = array->strides + dimensions - 3;
    if (shape[0] > INT_MAX || shape[1] > INT_MAX ||
        (shape[2] != 1 && shape[2] != 3 && shape[2] != 4)) {
        PyErr_SetString(PyExc_ValueError, "expected 1, 3 or 4 channels, and sides below 2**31");
        return false;
    }
    *picture = (Picture){
        .data = array->buf,
        .height = (int)shape[0],
        .width = (int)shape[1],
        .channels = (int)shape[2],
        .row_stride = strides[0],
        .pixel_stride = strides[1],
        .channel_stride = strides[2],
    };
    return true;
}

static bool check_encoding(int channels, int quality) {
    if ((channels == 1 || channels == 3) && quality >= 1 && quality <= 100)
        return true;
    PyErr_SetString(PyExc_ValueError, "expected 1 or 3 channels, and a quality from 1 to 100");
    return false;
}

static PyObject *py_header(PyObject *Py_UNUSED(module), PyObject *file) {
    const char *data = PyBytes_AsString(file);
    Header header;
    if (!data)
        return NULL;
    if (!read_header((const uint8_t *)data, PyBytes_Size(file), &header))
        Py_RETURN_NONE;
    return Py_BuildValue("(ii)iN", header.width, header.height, header.orientation,
                         PyBool_FromLong(header.has_profile));
}

static PyObject *decode_items(Item *items, Py_ssize_t count, const Py_buffer *array,
                              Picture picture) {
    for (Item *item = items; item < items + count; item++) {
        if (item->index < 0 || item->index >= array->shape[0] ||
            item->canvas_width != picture.width || item->canvas_height != picture.height)
            return PyErr_Format(PyExc_ValueError, "picture %zd, of %dx%d, does not fit the array",
                                item->index, item->canvas_width, item->canvas_height);
    }
    Workspace *workspace = take_workspace();
    if (!workspace)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    for (Item *item = items; item < items + count; item++) {
        picture.data = (uint8_t *)array->buf + item->index * array->strides[0];
        item->done = render(workspace, &item->job, &picture);
    }
    PyEval_RestoreThread(thread);
    return_workspace(workspace);

    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++)
        PyList_SetItem(results, i, PyBool_FromLong(items[i].done));
    return results;
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *jobs, *out, *results = NULL;
    const char *levels;
    Py_ssize_t levels_size, count;
    Py_buffer array;
    Picture picture;
    float table[4 * 256];
    if (!PyArg_ParseTuple(arguments, "O!Oy#", &PyTuple_Type, &jobs, &out, &levels, &levels_size) ||
        PyObject_GetBuffer(out, &array, PyBUF_RECORDS) < 0)
        return NULL;
    if (!view_picture(&array, 4, levels_size ? "f" : "B", &picture))
        goto release;
    if (levels_size) {
        if ((size_t)levels_size != picture.channels * 256 * sizeof(float)) {
            PyErr_SetString(PyExc_ValueError, "expected 256 floats for each channel");
            goto release;
        }
        picture.levels = memcpy(table, levels, levels_size);
    }
    Item *items = parse_items(jobs, &count);
    if (items)
        results = decode_items(items, count, &array, picture);
    PyMem_Free(items);
release:
    PyBuffer_Release(&array);
    return results;
}

/* A list with each item's file, or None. */
static PyObject *encoded_files(const Workspace *workspace, const Item *items, Py_ssize_t count) {
    const char *data = (const char *)workspace->buffers[BUFFER_ENCODED].data;
    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++) {
        size_t start = i ? items[i - 1].encoded_end : 0, size = items[i].encoded_end - start;
        PyObject *file =
            items[i].done ? PyBytes_FromStringAndSize(data + start, size) : Py_NewRef(Py_None);
        if (file)
            PyList_SetItem(results, i, file);
        else
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *py_transcode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *jobs, *results = NULL;
    int channels, quality;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(arguments, "O!ii", &PyTuple_Type, &jobs, &channels, &quality) ||
        !check_encoding(channels, quality))
        return NULL;
    Item *items = parse_items(jobs, &count);
    Workspace *workspace = items ? take_workspace() : NULL;
    if (workspace) {
        PyThreadState *thread = PyEval_SaveThread();
        for (Item *item = items; item < items + count; item++) {
            item->done = transcode(workspace, &item->job, item->canvas_width, item->canvas_height,
                                   channels, quality);
            item->encoded_end = workspace->encoded_size;
        }
        PyEval_RestoreThread(thread);
        results = encoded_files(workspace, items, count);
        return_workspace(workspace);
    }
    PyMem_Free(items);
    return results;
}

static PyObject *py_encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pixels, *results = NULL;
    int quality;
    Py_buffer array;
    Picture picture;
    Workspace *workspace;
    if (!PyArg_ParseTuple(arguments, "Oi", &pixels, &quality) ||
        PyObject_GetBuffer(pixels, &array, PyBUF_RECORDS_RO) < 0)
        return NULL;
    if (view_picture(&array, 4, "B", &picture) && check_encoding(picture.channels, quality)) {
        Py_ssize_t count = array.shape[0];
        Item *items = PyMem_Calloc(count, sizeof *items);
        if (!items) {
            PyErr_NoMemory();
        } else if ((workspace = take_workspace())) {
            PyThreadState *thread = PyEval_SaveThread();
            for (Py_ssize_t i = 0; i < count; i++) {
                picture.data = (uint8_t *)array.buf + i * array.strides[0];
                items[i].done = encode(workspace, &picture, quality);
                items[i].encoded_end = workspace->encoded_size;
            }
            PyEval_RestoreThread(thread);
            results = encoded_files(workspace, items, count);
            return_workspace(workspace);
        }
        PyMem_Free(items);
    }
    PyBuffer_Release(&array);
    return results;
}

static PyObject *py_sums(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer luma, cells;
    PyObject *array, *result = NULL;
    int width, height, rows, columns;
    if (!PyArg_ParseTuple(arguments, "y*(ii)O(ii)", &luma, &height, &width, &array, &rows,
                          &columns))
        return NULL;
    if (PyObject_GetBuffer(array, &cells, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | PyBUF_WRITABLE) < 0) {
        PyBuffer_Release(&luma);
        return NULL;
    }
    if (cells.itemsize != sizeof(int64_t) || !cells.format || !strchr("lq", cells.format[0])) {
        PyErr_SetString(PyExc_ValueError, "the cells must be int64");
    } else if (rows < 1 || rows > height || columns < 1 || columns > width ||
               luma.len != (int64_t)width * height ||
               cells.len / (Py_ssize_t)sizeof(int64_t) != (int64_t)rows * columns) {
        PyErr_SetString(PyExc_ValueError, "the arrays do not have those shapes");
    } else {
        Sums sums;
        PyThreadState *thread = PyEval_SaveThread();
        bool done = chosen->sum_luma(luma.buf, width, height, cells.buf, rows, columns, &sums);
        PyEval_RestoreThread(thread);
        result = done ? Py_BuildValue("LLL", (long long)sums.squares, (long long)sums.laplacian,
                                      (long long)sums.laplacian_squares)
                      : PyErr_NoMemory();
    }
    PyBuffer_Release(&luma);
    PyBuffer_Release(&cells);
    return result;
}

static PyObject *py_select(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int portable;
    if (!PyArg_ParseTuple(arguments, "p", &portable))
        return NULL;
    chosen = portable ? &PORTABLE_ROUTINES : fastest;
    return PyUnicode_FromString(chosen->name);
}

static PyMethodDef methods[] = {
    {"header", py_header, METH_O,
     "header(file) -> (size, orientation, has_profile), or None if the file is declined."},
    {"decode", py_decode, METH_VARARGS,
     "decode(jobs, out, levels) -> whether each job was written to out, which is (N, H, W, C)."},
    {"augment", py_augment, METH_VARARGS,
     "augment(samples, channels) -> the places of declined files. See steps.py."},
    {"transcode", py_transcode, METH_VARARGS,
     "transcode(jobs, channels, quality) -> a JPEG file or None for each job."},
    {"encode", py_encode, METH_VARARGS,
     "encode(pixels, quality) -> a JPEG file or None for each picture of (N, H, W, C)."},
    {"sums", py_sums, METH_VARARGS,
     "sums(luma, shape, cells, shape) -> (squares, laplacian, laplacian_squares). Fills cells."},
    {"select", py_select, METH_VARARGS,
     "select(portable) -> the name of the routines used from now on. For tests."},
    {0},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "raydata.media._kernel",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__kernel(void) {
    if (!fastest) {
        chosen = fastest = init_routines();
        init_steps();
    }
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "INTERFACE", INTERFACE) < 0)
        Py_CLEAR(module);
    return module;
}
