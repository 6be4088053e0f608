/* What the files that face Python share. All of it needs the GIL. */
#pragma once

#include <Python.h>

#include "workspace.h"

/* NULL, with an exception, if memory has run out. */
Workspace *take_workspace(void);
void return_workspace(Workspace *workspace);

/* The first picture of an array whose last three axes are height, width and channels. */
bool view_picture(const Py_buffer *array, int dimensions, const char *format, Picture *picture);

PyObject *py_augment(PyObject *module, PyObject *arguments);
