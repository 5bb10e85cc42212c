/* CPython 3.8 to 3.14 as a runtime. docs/internals/runtimes/cpython.md describes it. */
#include "agent/runtimes/cpython/anchors.h"
#include "agent/runtimes/cpython/code.h"
#include "agent/runtimes/cpython/key_slot.h"

static const uint8_t program[] = {
#include "agent/bpf/cpython.bpf.inc"
};

struct instance {
	const struct cpython_build *build;
	uint64_t bias;
	struct cpython_key_slot slot; /* the last that was found */
};

static void *inspect(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	return cpython_build_inspect(file, version);
}

static void *attach(const void *build, uint64_t bias)
{
	struct instance instance = { build, bias };
	return g_memdup2(&instance, sizeof(instance));
}

/* It never settles, since a program that initializes CPython again may get another key. */
static enum runtime_state configure(void *untyped, struct memory *memory, void *out)
{
	struct instance *instance = untyped;
	const struct cpython_build *build = instance->build;
	struct cpython_key_slot slot;
	if (cpython_find_key_slot(&build->layout, memory, build->runtime + instance->bias, &slot))
		instance->slot = slot;
	struct cpython_config config = { build->layout.frames, instance->slot };
	memcpy(out, &config, sizeof(config));
	return instance->slot.table ? RUNTIME_CHANGING : RUNTIME_STARTING;
}

static void anchor(const void *untyped, struct sampled_frames *frames)
{
	const struct instance *instance = untyped;
	cpython_set_anchors(instance->build, instance->bias, frames);
}

static void *read_code(void *untyped, struct memory *memory, const struct managed_frame *frame,
		       size_t *size)
{
	const struct instance *instance = untyped;
	return cpython_code_read(&instance->build->layout, memory, frame, size);
}

static void free_code(void *code)
{
	cpython_code_free(code);
}

static int locate(void *instance, struct memory *memory, void *code,
		  const struct managed_frame *frame, struct source_frame places[INLINED_FRAMES_MAX])
{
	return cpython_code_locate(code, frame->position, places);
}

outside_program cpython_walk_outside;

const struct runtime cpython_runtime = {
	.name = "CPython",
	.language = LANGUAGE_PYTHON,
	.marker = CPYTHON_EVAL_SYMBOL,
	.program = { program, sizeof(program) },
	.walk_outside = cpython_walk_outside,
	.inspect = inspect,
	.free_build = g_free,
	.attach = attach,
	.free_instance = g_free,
	.configure = configure,
	.anchor = anchor,
	.read_code = read_code,
	.free_code = free_code,
	.locate = locate,
};
