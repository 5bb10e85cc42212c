/* Walks the frames of HotSpot's generated code, which lie on the native stack. */
#include "agent/runtimes/hotspot/compiled.bpf.h"
#include "agent/runtimes/hotspot/interpreted.bpf.h"
#include "agent/runtimes/hotspot/stub.bpf.h"

#define RUNTIME_UNWINDS

static __always_inline enum step step_generated(struct walk *walk,
						const struct hotspot_config *config)
{
	struct java_walk *java = java_walk(walk);
	__u64 pc = walk->registers[REG_PC];
	bool interpreted = is_in(&config->interpreter, pc);
	int step = interpreted ? step_interpreted(walk, config) : STEP_NATIVE;
	if (step != STEP_NATIVE) {
		java->from_java = true;
		return step;
	}
	if (!find_current_blob(walk, config, pc))
		return STEP_CUT;
	if (interpreted) {
		add_stub(walk, 0);
		return STEP_CUT;
	}
	if (!java->current.is_nmethod)
		step = step_stub(walk, config);
	else if (walk->flags & FRAME_INTERRUPTED)
		step = step_interrupted_nmethod(walk, config);
	else
		step = step_calling_nmethod(walk, config);
	java->from_java = java->current.is_nmethod;
	return step;
}

static __always_inline enum step runtime_step(struct walk *walk, const void *untyped)
{
	const struct hotspot_config *config = untyped;
	struct java_walk *java = java_walk(walk);
	__u64 pc = walk->registers[REG_PC], sp = walk->registers[REG_SP];
	if (!walk->depth) {
		end_walk_scope();
		java->current.size = java->other.size = 0;
	}
	if (!is_in(&config->code_cache, pc)) {
		java->from_java = false;
		return STEP_NATIVE;
	}
	if (walk->flags & FRAME_INTERRUPTED) {
		java->from_java = false;
		java->current.size = java->current.owner = 0;
	}
	java->anchor = sp;
	if (walk->flags & FRAME_INTERRUPTED && is_in(&config->interpreter, pc)) {
		int step = skip_missing_frame(walk, config);
		if (step == STEP_CUT) {
			if (find_current_blob(walk, config, pc))
				add_stub(walk, 0);
			return STEP_CUT;
		}
		java->from_java = step == STEP_DONE;
	}
	return step_generated(walk, config);
}

#define OUTSIDE_NAME hotspot_walk_outside
#include "agent/bpf/program.bpf.h"
