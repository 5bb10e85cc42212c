#include "collector/http/veto.h"

struct veto {
	struct error *err;
};

Veto *veto_new(void)
{
	return g_atomic_rc_box_new0(Veto);
}

Veto *veto_ref(Veto *veto)
{
	return g_atomic_rc_box_acquire(veto);
}

static void veto_clear(void *veto)
{
	error_free(((Veto *)veto)->err);
}

void veto_unref(Veto *veto)
{
	g_atomic_rc_box_release_full(veto, veto_clear);
}

void veto_cast(Veto *veto, struct error *err)
{
	if (err && !g_atomic_pointer_compare_and_exchange(&veto->err, NULL, err))
		error_free(err);
}

bool veto_stands(Veto *veto)
{
	return g_atomic_pointer_get(&veto->err) != NULL;
}

struct error *veto_check(Veto *veto)
{
	const struct error *err = g_atomic_pointer_get(&veto->err);
	return err ? error_new(err->code, "%s", err->message) : NULL;
}
