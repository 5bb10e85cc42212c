#include "shared/deferred_error.h"

struct deferred_error {
	struct error *err;
};

DeferredError *deferred_error_new(void)
{
	return g_atomic_rc_box_new0(DeferredError);
}

DeferredError *deferred_error_ref(DeferredError *deferred_error)
{
	return g_atomic_rc_box_acquire(deferred_error);
}

static void deferred_error_clear(void *deferred_error)
{
	error_free(((DeferredError *)deferred_error)->err);
}

void deferred_error_unref(DeferredError *deferred_error)
{
	g_atomic_rc_box_release_full(deferred_error, deferred_error_clear);
}

void deferred_error_set(DeferredError *deferred_error, struct error *err)
{
	if (err && !g_atomic_pointer_compare_and_exchange(&deferred_error->err, NULL, err))
		error_free(err);
}

bool deferred_error_is_set(DeferredError *deferred_error)
{
	return g_atomic_pointer_get(&deferred_error->err) != NULL;
}

struct error *deferred_error_check(DeferredError *deferred_error)
{
	const struct error *err = g_atomic_pointer_get(&deferred_error->err);
	return err ? error_new(err->code, "%s", err->message) : NULL;
}
