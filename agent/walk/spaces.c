#include "agent/walk/spaces.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>

#include "agent/host/host_clock.h"

struct spaces {
	int processes_fd;
	GHashTable *by_pid; /* struct space_slot */
	unsigned hand;
	uint32_t laps; /* makes the ids differ */
	struct space_slot slots[SPACE_SLOTS];
};

Spaces *spaces_new(const struct walk_maps *maps)
{
	Spaces *spaces = g_new0(Spaces, 1);
	spaces->processes_fd = maps->processes_fd;
	spaces->by_pid = g_hash_table_new(NULL, NULL);
	spaces->laps = 1;
	for (unsigned i = 0; i < SPACE_SLOTS; i++)
		spaces->slots[i].space = &maps->spaces[i];
	return spaces;
}

static bool is_current(const Spaces *spaces, const struct space_slot *slot)
{
	return g_hash_table_lookup(spaces->by_pid, GUINT_TO_POINTER(slot->pid)) == slot;
}

static void release(Spaces *spaces, struct space_slot *slot)
{
	if (!slot->pid)
		return;
	__atomic_store_n(&slot->space->id, 0, __ATOMIC_SEQ_CST);
	if (is_current(spaces, slot))
		g_hash_table_remove(spaces->by_pid, GUINT_TO_POINTER(slot->pid));
	g_clear_pointer(&slot->attachment, attachment_unref);
	*slot = (struct space_slot){ slot->space };
}

void spaces_clear(Spaces *spaces)
{
	for (unsigned i = 0; i < SPACE_SLOTS; i++)
		release(spaces, &spaces->slots[i]);
}

void spaces_free(Spaces *spaces)
{
	if (!spaces)
		return;
	spaces_clear(spaces);
	g_hash_table_unref(spaces->by_pid);
	g_free(spaces);
}

struct space_slot *spaces_find(Spaces *spaces, uint32_t id)
{
	struct space_slot *slot = &spaces->slots[id % SPACE_SLOTS];
	return id && slot->space->id == id ? slot : NULL;
}

struct space_slot *spaces_find_pid(Spaces *spaces, uint32_t pid)
{
	return g_hash_table_lookup(spaces->by_pid, GUINT_TO_POINTER(pid));
}

struct space_slot *spaces_find_own(Spaces *spaces, const struct process *process)
{
	struct space_slot *slot = spaces_find_pid(spaces, process->pid);
	if (!slot)
		return NULL;
	slot->serial = slot->serial ?: process->serial;
	return slot->serial == process->serial ? slot : NULL;
}

/* Without its space a native process costs a copy of its stack, but a runtime loses its frames. */
static bool has_live_runtime(const Spaces *spaces, const struct space_slot *slot)
{
	return slot->attachment && is_current(spaces, slot) &&
	       (kill((pid_t)slot->pid, 0) == 0 || errno != ESRCH);
}

static unsigned find_idle_slot(Spaces *spaces)
{
	for (unsigned passed = 0;; passed++) {
		spaces->hand = (spaces->hand + 1) % SPACE_SLOTS;
		if (spaces->hand == 0)
			spaces->laps = spaces->laps % (UINT32_MAX / SPACE_SLOTS) + 1;
		struct space_slot *slot = &spaces->slots[spaces->hand];
		if (!slot->used && (passed >= SPACE_SLOTS / 2 || !has_live_runtime(spaces, slot)))
			return spaces->hand;
		slot->used = false;
	}
}

struct space_slot *spaces_add(Spaces *spaces, const struct process *process,
			      const struct space *content, Attachment *attachment)
{
	unsigned index = find_idle_slot(spaces);
	struct space_slot *slot = &spaces->slots[index];
	release(spaces, slot);
	*slot = (struct space_slot){ slot->space, process->pid, process->serial, process->version,
				     .attachment = attachment ? attachment_ref(attachment) : NULL };
	*slot->space = *content;
	__atomic_store_n(&slot->space->id, spaces->laps * SPACE_SLOTS + index, __ATOMIC_SEQ_CST);
	g_hash_table_insert(spaces->by_pid, GUINT_TO_POINTER(slot->pid), slot);
	return slot;
}

void spaces_bind(Spaces *spaces, struct space_slot *slot, int pidfd)
{
	struct process_space value = { .id = slot->space->id };
	bpf_map_update_elem(spaces->processes_fd, &pidfd, &value, BPF_ANY);
	slot->bound_at = host_clock_now();
}

void spaces_list_runtimes(const Spaces *spaces, GHashTable *pids)
{
	for (unsigned i = 0; i < SPACE_SLOTS; i++)
		if (spaces->slots[i].attachment)
			g_hash_table_add(pids, GUINT_TO_POINTER(spaces->slots[i].pid));
}

void spaces_start_stream(Spaces *spaces)
{
	for (unsigned i = 0; i < SPACE_SLOTS; i++)
		spaces->slots[i].serial = spaces->slots[i].version = 0;
}
