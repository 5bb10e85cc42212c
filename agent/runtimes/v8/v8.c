/* The runtime of Node.js. docs/internals/runtimes/v8.md describes it. */
#include "agent/runtimes/v8/code_names.h"

static const uint8_t program[] __attribute__((aligned(8))) = {
#include "agent/bpf/v8.bpf.inc"
};

struct instance {
	const struct v8_layout *layout;
	uint64_t bias;
	V8Scripts *scripts;
};

G_STATIC_ASSERT(sizeof(struct v8_config) <= RUNTIME_CONFIG_SIZE);

static void *inspect(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	struct v8_layout layout;
	bool known = v8_layout_read(file, &layout);
	g_snprintf(version, RUNTIME_VERSION_SIZE, "%u.%u.%u", layout.major, layout.minor,
		   layout.patch);
	return known ? g_memdup2(&layout, sizeof(layout)) : NULL;
}

static void *attach(const void *build, uint64_t bias)
{
	struct instance instance = { build, bias, v8_scripts_new() };
	return g_memdup2(&instance, sizeof(instance));
}

static void free_instance(void *pointer)
{
	struct instance *instance = pointer;
	v8_scripts_free(instance->scripts);
	g_free(instance);
}

static enum runtime_state configure(void *pointer, struct memory *memory G_GNUC_UNUSED, void *out)
{
	const struct instance *instance = pointer;
	struct v8_config config = instance->layout->config;
	config.builtins += instance->bias;
	memcpy(out, &config, sizeof(config));
	return RUNTIME_SETTLED;
}

static void *read_code(void *pointer, struct memory *memory, const struct managed_frame *frame,
		       size_t *size)
{
	struct instance *instance = pointer;
	struct v8_heap heap = { instance->layout, memory };
	return v8_code_names_read(&heap, instance->scripts, frame, size);
}

static void free_code(void *code)
{
	v8_code_names_free(code);
}

static int locate(void *instance G_GNUC_UNUSED, struct memory *memory G_GNUC_UNUSED, void *code,
		  const struct managed_frame *frame, struct source_frame places[INLINED_FRAMES_MAX])
{
	return v8_code_names_locate(code, frame->position, places);
}

outside_program v8_walk_outside;

const struct runtime v8_runtime = {
	.name = "V8",
	.language = LANGUAGE_JAVASCRIPT,
	.marker = "v8dbg_off_fp_function",
	.program = { program, sizeof(program) },
	.walk_outside = v8_walk_outside,
	.unwinds = true,
	.inspect = inspect,
	.free_build = g_free,
	.attach = attach,
	.free_instance = free_instance,
	.configure = configure,
	.read_code = read_code,
	.free_code = free_code,
	.locate = locate,
};
