#include "shared/error.h"

#include <errno.h>

static enum error_code code_of_errno(int errnum)
{
	switch (errnum) {
	case ENOENT:
		return ERROR_NOT_FOUND;
	case EACCES:
	case EPERM:
		return ERROR_DENIED;
	case ENOSPC:
	case EDQUOT:
		return ERROR_NO_SPACE;
	case EMFILE:
	case ENFILE:
	case ENOMEM:
		return ERROR_UNAVAILABLE;
	default:
		return ERROR_FAILED;
	}
}

struct error *error_new(enum error_code code, const char *format, ...)
{
	struct error *err = g_new0(struct error, 1);
	va_list arguments;

	va_start(arguments, format);
	err->code = code;
	err->message = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	return err;
}

struct error *error_errno(int errnum, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *what = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	struct error *err = error_new(code_of_errno(errnum), "%s: %s", what, g_strerror(errnum));
	err->errnum = errnum;
	return err;
}

struct error *error_wrap(struct error *err, const char *format, ...)
{
	va_list arguments;

	if (!err)
		return NULL;
	va_start(arguments, format);
	g_autofree char *context = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	g_autofree char *cause = err->message;
	err->message = g_strconcat(context, ": ", cause, NULL);
	return err;
}

void error_free(struct error *err)
{
	if (!err)
		return;
	g_free(err->message);
	g_free(err);
}
