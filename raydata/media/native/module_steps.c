/* The module's `augment`: from the samples of raydata/media/steps.py to those of steps/augment.h.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "module.h"
#include "steps/augment.h"

/* A call holds its tuples, bytes and arrays, so no other thread can free what it reads. */
typedef struct {
    PyObject *held; /* a list, with each sample's views as a tuple */
    Sample *samples;
    Result *results;
    View *views;
    Py_buffer *arrays;
    Py_ssize_t view_count, array_count;
} Batch;

static bool fail(PyObject *kind, const char *message) {
    PyErr_SetString(kind, message);
    return false;
}

static bool hold_array(Batch *batch, PyObject *object, int flags, const char *format,
                       Picture *picture) {
    Py_buffer *array = &batch->arrays[batch->array_count];
    if (PyObject_GetBuffer(object, array, flags) < 0)
        return false;
    batch->array_count++;
    return view_picture(array, 3, format, picture) &&
           (picture->channels != 4 || fail(PyExc_ValueError, "expected 1 or 3 channels"));
}

/* The content of `bytes` is aligned for any number. */
static bool parse_view(Batch *batch, PyObject *tuple, View *view) {
    PyObject *program, *out, *levels;
    if (!PyTuple_Check(tuple))
        return fail(PyExc_TypeError, "expected a view as a tuple");
    if (!PyArg_ParseTuple(tuple, "SOS", &program, &out, &levels))
        return false;
    size_t size = PyBytes_Size(program), levels_size = PyBytes_Size(levels);
    if (!hold_array(batch, out, PyBUF_RECORDS, levels_size ? "f" : "B", &view->out))
        return false;
    if (levels_size && levels_size != view->out.channels * 256 * sizeof(float))
        return fail(PyExc_ValueError, "expected 256 floats for each channel");
    view->out.levels = levels_size ? (const float *)PyBytes_AsString(levels) : NULL;
    view->steps = (const Step *)PyBytes_AsString(program);
    view->count = size / sizeof(Step);
    return size % sizeof(Step) == 0 || fail(PyExc_ValueError, "expected whole steps");
}

static bool parse_source(Batch *batch, PyObject *source, Sample *sample) {
    PyObject *file, *turn;
    int swap, across, down, checked;
    if (!PyTuple_Check(source))
        return hold_array(batch, source, PyBUF_RECORDS_RO, "B", &sample->pixels);
    if (!PyArg_ParseTuple(source, "SO!p", &file, &PyTuple_Type, &turn, &checked) ||
        !PyArg_ParseTuple(turn, "ppp", &swap, &across, &down))
        return false;
    sample->file = (const uint8_t *)PyBytes_AsString(file);
    sample->size = PyBytes_Size(file);
    sample->swap = swap;
    sample->across = across;
    sample->down = down;
    sample->checked = checked;
    return true;
}

static bool parse_batch(Batch *batch, PyObject *samples, int channels) {
    Py_ssize_t count = PyTuple_Size(samples), total = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *sample = PyTuple_GetItem(samples, i);
        if (!PyTuple_Check(sample) || PyTuple_Size(sample) != 2)
            return fail(PyExc_TypeError, "expected a sample as a tuple of a source and views");
        PyObject *views = PySequence_Tuple(PyTuple_GetItem(sample, 1));
        if (!views)
            return false;
        total += PyTuple_Size(views);
        int failed = PyList_Append(batch->held, views);
        Py_DECREF(views);
        if (failed)
            return false;
    }
    if (total > INT_MAX || !(batch->samples = PyMem_Calloc(count, sizeof(Sample))) ||
        !(batch->results = PyMem_Calloc(count, sizeof(Result))) ||
        !(batch->views = PyMem_Calloc(total, sizeof(View))) ||
        !(batch->arrays = PyMem_Calloc(count + total, sizeof(Py_buffer))))
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *views = PyList_GetItem(batch->held, i);
        Sample *sample = &batch->samples[i];
        sample->channels = channels;
        sample->views = batch->views + batch->view_count;
        sample->view_count = (int)PyTuple_Size(views);
        if (!parse_source(batch, PyTuple_GetItem(PyTuple_GetItem(samples, i), 0), sample))
            return false;
        for (int j = 0; j < sample->view_count; j++)
            if (!parse_view(batch, PyTuple_GetItem(views, j), &batch->views[batch->view_count++]))
                return false;
    }
    return true;
}

static PyObject *declined_places(const Result *results, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (results[i] == OUT_OF_MEMORY)
            return PyErr_NoMemory();
        if (results[i] == BAD_PROGRAM)
            return PyErr_Format(PyExc_ValueError,
                                "sample %zd has a step that is invalid or does not fit", i);
    }
    PyObject *places = PyList_New(0);
    for (Py_ssize_t i = 0; places && i < count; i++) {
        if (results[i] != FILE_DECLINED)
            continue;
        PyObject *place = PyLong_FromSsize_t(i);
        if (!place || PyList_Append(places, place) < 0)
            Py_CLEAR(places);
        Py_XDECREF(place);
    }
    return places;
}

static PyObject *run_batch(Batch *batch, Py_ssize_t count) {
    Workspace *workspace = take_workspace();
    if (!workspace)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t i = 0; i < count; i++)
        batch->results[i] = augment(workspace, &batch->samples[i]);
    PyEval_RestoreThread(thread);
    return_workspace(workspace);
    return declined_places(batch->results, count);
}

PyObject *py_augment(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *samples, *declined = NULL;
    int channels;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyTuple_Type, &samples, &channels))
        return NULL;
    if (channels != 1 && channels != 3)
        return PyErr_Format(PyExc_ValueError, "expected 1 or 3 channels");
    Batch batch = {.held = PyList_New(0)};
    if (batch.held && parse_batch(&batch, samples, channels))
        declined = run_batch(&batch, PyTuple_Size(samples));
    for (Py_ssize_t i = 0; i < batch.array_count; i++)
        PyBuffer_Release(&batch.arrays[i]);
    PyMem_Free(batch.arrays);
    PyMem_Free(batch.views);
    PyMem_Free(batch.results);
    PyMem_Free(batch.samples);
    Py_XDECREF(batch.held);
    return declined;
}
