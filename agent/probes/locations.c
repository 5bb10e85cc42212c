#include "agent/probes/locations.h"

enum {
	WORD = sizeof(uint64_t)
};

/* Registers are words of the kernel's struct pt_regs. */
struct calling_convention {
	uint8_t arguments[USDT_ARGUMENTS_MAX];
	unsigned argument_count;
};

#ifdef __aarch64__
enum {
	RESULT = 0,
	STACK_POINTER = 31,
	FIRST_ON_STACK = 0,
};
static const struct calling_convention c_calls = { { 0, 1, 2, 3, 4, 5, 6, 7 }, 8 };
static const struct calling_convention go_calls = { { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 }, 12 };
#else
enum {
	RESULT = 10,
	STACK_POINTER = 19,
	FIRST_ON_STACK = WORD, /* past the return address */
};
/* di, si, dx, cx, r8, r9; and ax, bx, cx, di, si, r8 to r11. */
static const struct calling_convention c_calls = { { 14, 13, 12, 11, 9, 8 }, 6 };
static const struct calling_convention go_calls = { { 10, 5, 11, 14, 13, 9, 8, 7, 6 }, 9 };
#endif

static struct probe_location in_register(unsigned word)
{
	return (struct probe_location){ .base = (int16_t)(word * WORD),
					.index = PROBE_NO_REGISTER,
					.size = WORD };
}

static struct error *locate_argument(const struct probe_site *site, unsigned number,
				     struct probe_location *location)
{
	const struct calling_convention *calls = site->is_go ? &go_calls : &c_calls;
	if (number < calls->argument_count) {
		*location = in_register(calls->arguments[number]);
		return NULL;
	}
	if (site->is_go)
		return error_new(ERROR_USAGE, "of a Go function, only arg0 to arg%u can be read",
				 calls->argument_count - 1);
	*location = in_register(STACK_POINTER);
	location->in_memory = true;
	location->offset = FIRST_ON_STACK + (int64_t)(number - calls->argument_count) * WORD;
	return NULL;
}

static struct error *locate_usdt(const struct probe_site *site, unsigned number,
				 struct probe_location *location)
{
	if (number >= site->argument_count)
		return error_new(ERROR_USAGE, "it has %u arguments, so there is no arg%u",
				 site->argument_count, number);
	const struct usdt_argument *argument = &site->arguments[number];
	if (argument->location == USDT_UNREADABLE)
		return error_new(ERROR_USAGE, "arg%u lies where the agent cannot read it", number);
	G_STATIC_ASSERT((int)USDT_NO_REGISTER == (int)PROBE_NO_REGISTER);
	*location = (struct probe_location){
		.offset = argument->location == USDT_REGISTER ? 0 : argument->offset,
		.base = argument->base,
		.index = argument->index,
		.shift = argument->shift,
		.in_memory = argument->location == USDT_MEMORY,
		.size = argument->size,
		.is_signed = argument->is_signed,
	};
	if (argument->location == USDT_CONSTANT)
		location->base = PROBE_NO_REGISTER;
	return NULL;
}

struct error *probe_locations_find(const struct probe_spec *probe, const struct probe_site *site,
				   struct probe_locations *locations)
{
	*locations = (struct probe_locations){ 0 };
	for (unsigned i = 0; i < probe->field_count; i++) {
		int argument = probe->fields[i].argument;
		if (argument == PROBE_RETVAL)
			locations->of[i] = in_register(RESULT);
		else if (probe->name->kind == PROBE_USDT)
			TRY(locate_usdt(site, argument, &locations->of[i]));
		else
			TRY(locate_argument(site, argument, &locations->of[i]));
	}
	return NULL;
}
