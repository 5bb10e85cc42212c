/* PHP 8. docs/internals/runtimes/php.md describes how its frames are found. */
#include "agent/runtimes/php/anchors.h"
#include "agent/runtimes/php/names.h"

G_STATIC_ASSERT(sizeof(struct php_config) <= RUNTIME_CONFIG_SIZE);

static const unsigned char program[] __attribute__((aligned(8))) = {
#include "agent/bpf/php.bpf.inc"
};

struct php_instance {
	const struct php_build *build;
	uint64_t bias;
	GString *scratch;
	GHashTable *copies; /* of the sample that is being named */
};

static void *inspect(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	return php_build_inspect(file, version);
}

static void *attach(const void *build, uint64_t bias)
{
	struct php_instance instance = { build, bias, g_string_new(NULL), php_copies_new() };
	return g_memdup2(&instance, sizeof(instance));
}

static void free_instance(void *data)
{
	struct php_instance *instance = data;
	g_string_free(instance->scratch, true);
	g_hash_table_unref(instance->copies);
	g_free(instance);
}

static enum runtime_state configure(void *data, struct memory *memory, void *out)
{
	const struct php_instance *instance = data;
	const struct php_build *build = instance->build;
	struct php_config *config = out;
	config->layout = build->layout;
	config->dispatch = build->dispatch ? instance->bias + build->dispatch : 0;
	config->fiber_start = instance->bias + build->fiber_start.address;
	config->fiber_start_size = build->fiber_start.size;
	config->globals = instance->bias + build->globals;
	if (!build->thread_safe)
		return RUNTIME_SETTLED;

	/* PHP sets this as it starts, which is after the loader has filled the slot. */
	config->globals = memory_u64(memory, config->globals);
	if (!config->globals)
		return RUNTIME_STARTING;
	config->thread_block =
		build->thread_block
			?: (int64_t)memory_u64(memory, instance->bias + build->thread_block_slot);
	return config->thread_block < 0 ? RUNTIME_SETTLED : RUNTIME_STARTING;
}

static void anchor(const void *data, struct sampled_frames *frames)
{
	const struct php_instance *instance = data;
	bool is_cut = frames->managed_count >= MANAGED_FRAMES_MAX;
	php_copies_take(instance->copies, frames);
	php_set_anchors(instance->build, instance->bias, is_cut, frames);
}

static void *read_code(void *data, struct memory *memory, const struct managed_frame *frame,
		       size_t *size)
{
	const struct php_instance *instance = data;
	return php_names_read(&instance->build->layout, instance->copies, memory, frame, size);
}

static int locate(void *data, struct memory *memory, void *code, const struct managed_frame *frame,
		  struct source_frame places[INLINED_FRAMES_MAX])
{
	const struct php_instance *instance = data;
	return php_names_locate(code, memory, frame, instance->scratch, places) ? 1 : -1;
}

outside_program php_walk_outside;

const struct runtime php_runtime = {
	.name = "PHP",
	.language = LANGUAGE_PHP,
	.marker = "zend_execute_ex",
	.program = { program, sizeof(program) },
	.walk_outside = php_walk_outside,
	.inspect = inspect,
	.free_build = g_free,
	.attach = attach,
	.free_instance = free_instance,
	.configure = configure,
	.anchor = anchor,
	.read_code = read_code,
	.free_code = g_free,
	.locate = locate,
};
