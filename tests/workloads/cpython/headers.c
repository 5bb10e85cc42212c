/* A library for check_tables.py: compares the agent's layout with this Python's headers. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#include "agent/runtimes/cpython/layout.h"
#include "agent/runtimes/cpython/line_table.h"

#define CPYTHON_READ(...) false
#include "agent/runtimes/cpython/fingerprint.h"

#define SAME(ours, theirs)                                                                         \
	if ((size_t)(ours) != (size_t)(theirs))                                                    \
	return #ours " is not " #theirs
#define AT(ours, type, member) SAME(layout->ours, offsetof(type, member))

#if PY_MINOR_VERSION <= 10
static const char *compare_frames(const struct cpython_layout *layout)
{
	AT(threads, PyInterpreterState, tstate_head);
	AT(frames.current, PyThreadState, frame);
	AT(frames.previous, PyFrameObject, f_back);
	AT(frames.code, PyFrameObject, f_code);
	AT(frames.instruction, PyFrameObject, f_lasti);
	AT(name, PyCodeObject, co_name);
	return NULL;
}
#else
static const char *compare_frames(const struct cpython_layout *layout)
{
	AT(threads, PyInterpreterState, threads.head);
	AT(frames.previous, _PyInterpreterFrame, previous);
	AT(frames.bytecode, PyCodeObject, co_code_adaptive);
	AT(name, PyCodeObject, co_qualname);
#if PY_MINOR_VERSION <= 12
	AT(frames.current, PyThreadState, cframe);
	AT(frames.cframe_frame, _PyCFrame, current_frame);
	SAME(layout->frames.cframe_frame + 8, offsetof(_PyCFrame, previous));
	AT(frames.code, _PyInterpreterFrame, f_code);
	AT(frames.instruction, _PyInterpreterFrame, prev_instr);
#else
	AT(frames.current, PyThreadState, current_frame);
	AT(frames.code, _PyInterpreterFrame, f_executable);
	AT(frames.instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
	AT(frames.entry, _PyInterpreterFrame, is_entry);
#else
	AT(frames.entry, _PyInterpreterFrame, owner);
	SAME(layout->frames.line_table - offsetof(PyCodeObject, co_version) <= 8 * CODE_LINES_WORD,
	     true);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
	AT(frames.copy_index, _PyInterpreterFrame, tlbc_index);
	AT(frames.copies, PyCodeObject, co_tlbc);
#else
	SAME(layout->frames.copies, 0);
#endif
	return NULL;
}
#endif

static const char *compare_objects(const struct cpython_layout *layout)
{
	AT(interpreters, _PyRuntimeState, interpreters.head);
	AT(interpreters + 8, _PyRuntimeState, interpreters.main);
	AT(next_thread, PyThreadState, next);
	AT(frames.thread_id, PyThreadState, thread_id);
	AT(type, PyObject, ob_type);
	AT(file, PyCodeObject, co_filename);
	AT(first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION <= 9
	AT(frames.line_table, PyCodeObject, co_lnotab);
#else
	AT(frames.line_table, PyCodeObject, co_linetable);
#endif
	AT(frames.text.state, PyASCIIObject, state);
	AT(bytes_data, PyBytesObject, ob_sval);
	SAME(layout->code_size, PyCode_Type.tp_basicsize);
	SAME(layout->frames.text.ascii_data, sizeof(PyASCIIObject));
	SAME(layout->frames.text.wide_data, sizeof(PyCompactUnicodeObject));

	PyASCIIObject text = { .state = { .kind = 4, .compact = 1, .ascii = 1 } };
	uint32_t state;
	memcpy(&state, &text.state, sizeof(state));
	SAME(28U << layout->frames.text.kind_bit, state);
	return NULL;
}

/* The first difference, or NULL. */
const char *compare_layout(void)
{
	struct cpython_layout layout;
	if (!cpython_layout_of_version(PY_MINOR_VERSION, &layout) &&
	    !cpython_layout_of_debug_offsets((const uint64_t *)&_PyRuntime, &layout))
		return "there is no layout";
	return compare_objects(&layout) ?: compare_frames(&layout);
}

/* The first offset for which the agent finds another line than CPython, or -1. */
int compare_lines(PyCodeObject *code, const uint8_t *table, int table_size, int code_size)
{
	g_autoptr(GArray) ranges = cpython_decode_lines(
		PY_MINOR_VERSION, (struct span){ table, table_size }, code->co_firstlineno);
	for (int offset = 0; offset < code_size; offset += 2) {
		int line = PyCode_Addr2Line(code, offset);
		if (cpython_find_line(ranges, offset) != (uint32_t)MAX(line, 0))
			return offset;
	}
	return -1;
}
