/* Ruby 3.1 to 3.4 as a runtime. docs/internals/runtimes/ruby.md describes it. */
#include "agent/runtimes/ruby/anchors.h"
#include "agent/runtimes/ruby/code.h"
#include "agent/runtimes/ruby/probe.h"

enum {
	/* A probe can also fail because a table was just growing, or because its time ran out. */
	FAILED_PROBES_MAX = 4,
};

static const uint8_t bpf_object[] = {
#include "agent/bpf/ruby.bpf.inc"
};

struct ruby_process {
	const struct ruby_build *build;
	uint64_t bias;
	struct ruby_places places;
	unsigned failed_probes;
};

static void *ruby_inspect(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	return ruby_build_inspect(file, version);
}

static void *ruby_attach(const void *build, uint64_t bias)
{
	struct ruby_process *process = g_new(struct ruby_process, 1);
	*process = (struct ruby_process){ build, bias };
	return process;
}

static enum runtime_state ruby_configure(void *instance, struct memory *memory, void *out)
{
	struct ruby_process *process = instance;
	const struct ruby_build *build = process->build;
	struct ruby_heap heap = { memory, build->version };
	enum ruby_fit fit = ruby_probe(build, process->bias, &heap);
	if (fit == RUBY_TOO_EARLY)
		return RUNTIME_STARTING;
	struct ruby_config config = {
		.text_start = build->text.address + process->bias,
		.text_end = build->text.address + build->text.size + process->bias,
		.minor = build->version->minor,
		.frame_size = build->version->frame_size,
	};
	if (fit == RUBY_DIFFERS ||
	    !ruby_thread_slots_configure(&build->slots, memory, process->bias, &config))
		return ++process->failed_probes < FAILED_PROBES_MAX ? RUNTIME_STARTING
								    : RUNTIME_UNSUPPORTED;
	process->places = heap.places;
	memcpy(out, &config, sizeof(config));
	return RUNTIME_SETTLED;
}

static void ruby_anchor(const void *instance, struct sampled_frames *frames)
{
	const struct ruby_process *process = instance;
	ruby_set_anchors(process->build, process->bias, frames);
}

static void *ruby_read_code(void *instance, struct memory *memory,
			    const struct managed_frame *frame, size_t *size)
{
	const struct ruby_process *process = instance;
	struct ruby_heap heap = { memory, process->build->version, process->places };
	struct ruby_code *code = ruby_code_read(&heap, frame);
	*size = code ? ruby_code_size(code) : 0;
	return code;
}

static void ruby_free_code(void *code)
{
	ruby_code_free(code);
}

static int ruby_locate(void *instance, struct memory *memory, void *code,
		       const struct managed_frame *frame,
		       struct source_frame places[INLINED_FRAMES_MAX])
{
	places[0] = ruby_code_locate(code, frame->position);
	return 1;
}

outside_program ruby_walk_outside;

const struct runtime ruby_runtime = {
	.name = "Ruby",
	.language = LANGUAGE_RUBY,
	.marker = "ruby_version",
	.program = { bpf_object, sizeof(bpf_object) },
	.walk_outside = ruby_walk_outside,
	.unwinds = true,
	.inspect = ruby_inspect,
	.free_build = g_free,
	.attach = ruby_attach,
	.free_instance = g_free,
	.configure = ruby_configure,
	.anchor = ruby_anchor,
	.read_code = ruby_read_code,
	.free_code = ruby_free_code,
	.locate = ruby_locate,
};
