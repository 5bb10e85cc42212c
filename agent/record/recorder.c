#include "agent/record/recorder.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "agent/host/host_clock.h"
#include "agent/record/bursts.h"
#include "agent/record/command.h"
#include "agent/record/reconfigure.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/supervisor.h"
#include "shared/token_bucket.h"

/* Wake-ups for new mappings are at least this far apart, so that many execs cost little. */
#define WAKEUP_PAUSE_NS (20 * NS_PER_MS)

/* The pause while programs are deleted so soon after their start that their symbols are lost. */
#define SHORT_WAKEUP_PAUSE_NS HOLD_BACK_NS

/* While records come, they are read at least this often, before their processes are gone. */
#define BUSY_INTERVAL_NS NS_PER_SECOND

/* A cgroup is polled this often, since no record says that a process has moved into it. */
#define CGROUP_INTERVAL_NS (500 * NS_PER_MS)

#define NEVER UINT64_MAX

/* Walks that meet new code wake the agent at once, up to this rate. */
enum {
	WALK_WAKEUPS_BURST = 3000,
	WALK_WAKEUPS_PER_SECOND = 50,
};

enum {
	WATCH_SIGNALS,
	WATCH_DRAIN,
	WATCH_HOTPLUG,
	WATCH_TARGET,
	WATCH_DETACHED,
	WATCH_CGROUP,
	WATCH_RESUME,
	WATCH_PROBED_FILES,
	WATCH_WALKS,
	WATCH_ORDERS,
	WATCH_FIRST_WAKEUP,
};

struct recorder {
	Session *session;
	Bursts *bursts;
	Command *command; /* or NULL */
	settings_reloader *reload;
	void *context;
	int signal_fd;
	int resume_fd;
	GArray *watches; /* struct pollfd */
	uint64_t end;
	uint64_t advanced_at;
	uint64_t advance_due;         /* when the records behind a wake-up can be read, or NEVER */
	uint64_t wakeup_paused_until; /* or 0 */
	uint64_t walks_due;           /* like advance_due, for walks that have met new code */
	struct token_bucket walk_wakeups; /* in thousandths */
	bool stopping;
	bool signalled;      /* by SIGINT or SIGTERM */
	int terminal_signal; /* a signal that the terminal also sent to the command */
};

static sigset_t handled_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, PROBE_WRITER_SIGNAL);
	return signals;
}

/* Call it before any thread starts, so that all threads leave the signals to the signalfd. */
static struct error *catch_signals(int *fd)
{
	sigset_t signals = handled_signals();
	sigprocmask(SIG_BLOCK, &signals, NULL);
	(void)signal(SIGPIPE, SIG_IGN);
	*fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return *fd < 0 ? error_errno(errno, "creating a signalfd") : NULL;
}

static Delivery *finishing;

static void stop_waiting(int signal_number)
{
	delivery_stop_waiting(finishing);
}

/*
 * Everything is in the spool by now, so another Ctrl-C need not wait for the collector. SIGTERM,
 * which often comes twice, only ends the wait for other agents.
 */
static struct error *finish_delivery(const struct recorder *recorder)
{
	finishing = recorder->session->delivery;
	bool signalled = recorder->signalled;
	for (struct signalfd_siginfo info; read(recorder->signal_fd, &info, sizeof(info)) > 0;)
		signalled |= info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM;
	if (signalled)
		delivery_stop_waiting(finishing);

	sigaction(SIGTERM,
		  &(struct sigaction){ .sa_handler = stop_waiting, .sa_flags = SA_RESTART }, NULL);
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	struct error *err = delivery_finish(finishing);
	(void)signal(SIGTERM, SIG_IGN);
	return err;
}

/* A service that is started through the agent says itself when it is ready. */
static bool notifies_supervisor(const Session *session)
{
	return session->target->kind != TARGET_COMMAND;
}

static void announce(const Session *session, const char *lead)
{
	g_autofree char *events = counters_describe(session->counters);
	g_autofree char *status = g_strconcat("recording ", events, NULL);
	log_info("%s%s", lead, status);
	if (notifies_supervisor(session))
		supervisor_ready(status);
}

static struct error *reload_settings(struct recorder *recorder)
{
	const struct record_settings *settings;
	struct error *refusal = recorder->reload(recorder->context, &settings);
	struct error *err = refusal ? NULL : bursts_reload(recorder->bursts, settings, &refusal);
	if (!refusal && !err)
		announce(recorder->session, "reloaded the settings; now ");
	log_as_warning(error_wrap(refusal, "keeping the old settings"));
	return err;
}

static struct error *handle_signals(struct recorder *recorder)
{
	bool reload = false;
	for (struct signalfd_siginfo info; read(recorder->signal_fd, &info, sizeof(info)) > 0;) {
		if (info.ssi_signo == SIGHUP) {
			reload = true;
		} else if (info.ssi_signo == PROBE_WRITER_SIGNAL) {
			probe_follower_read_changes(recorder->session->probe_follower);
		} else if (info.ssi_signo == SIGCHLD) {
			recorder->stopping |=
				recorder->command && command_has_ended(recorder->command);
		} else {
			recorder->stopping = recorder->signalled = true;
			if (info.ssi_code == SI_KERNEL)
				recorder->terminal_signal = (int)info.ssi_signo;
		}
	}
	return reload && !recorder->stopping ? reload_settings(recorder) : NULL;
}

static void watch(struct recorder *recorder, int fd)
{
	struct pollfd entry = { fd, POLLIN };
	g_array_append_val(recorder->watches, entry);
}

static bool has_fired(const struct recorder *recorder, unsigned index)
{
	return g_array_index(recorder->watches, struct pollfd, index).revents != 0;
}

static void list_watches(struct recorder *recorder)
{
	const Session *session = recorder->session;
	const GArray *pidfds = session->target->pidfds,
		     *wakeup_rings = session->buffers->wakeup_rings;
	g_array_set_size(recorder->watches, 0);
	watch(recorder, recorder->signal_fd);
	watch(recorder, drain_ready_fd(session->buffers->drain));
	watch(recorder, session->hotplug ? hotplug_fd(session->hotplug) : -1);
	/* One pidfd is enough, since the recording goes on until the last process has ended. */
	watch(recorder, pidfds->len ? g_array_index(pidfds, int, 0) : -1);
	const TaskFilter *filter = session->target->filter;
	watch(recorder, filter ? task_filter_detached_fd(filter) : -1);
	watch(recorder, session->target->inotify_fd);
	watch(recorder, recorder->resume_fd);
	watch(recorder, probe_follower_fd(session->probe_follower));
	const KernelWalk *walk = recorder->walks_due == NEVER ? session->stacks->kernel : NULL;
	watch(recorder, walk ? walk_programs_wakeup_fd(kernel_walk_programs(walk)) : -1);
	watch(recorder, bursts_fd(recorder->bursts));
	for (unsigned i = 0; !recorder->wakeup_paused_until && i < wakeup_rings->len; i++)
		watch(recorder, g_array_index(wakeup_rings, struct ring, i).fd);
}

static uint64_t next_advance(const struct recorder *recorder)
{
	const Session *session = recorder->session;
	const GArray *pidfds = session->target->pidfds;
	uint64_t time = MIN(stream_next_cut(session->stream) + HOLD_BACK_NS, recorder->advance_due);
	time = MIN(time, MIN(recorder->walks_due, stream_next_poll(session->stream)));
	if (session->target->kind == TARGET_CGROUP)
		return MIN(time, recorder->advanced_at + CGROUP_INTERVAL_NS);
	if (stream_is_busy(session->stream) || (pidfds->len && g_array_index(pidfds, int, 0) < 0))
		return MIN(time, recorder->advanced_at + BUSY_INTERVAL_NS);
	return time;
}

static struct error *wait_for_work(struct recorder *recorder)
{
	list_watches(recorder);
	uint64_t until = MIN(next_advance(recorder), recorder->end);
	until = MIN(until, bursts_next_advance(recorder->bursts));
	if (recorder->wakeup_paused_until)
		until = MIN(until, recorder->wakeup_paused_until);
	uint64_t now = host_clock_now(), wait = until - MIN(until, now);
	struct timespec timeout = { (time_t)(wait / NS_PER_SECOND), (long)(wait % NS_PER_SECOND) };
	if (ppoll(&g_array_index(recorder->watches, struct pollfd, 0), recorder->watches->len,
		  &timeout, NULL) < 0 &&
	    errno != EINTR)
		return error_errno(errno, "waiting for records");
	return NULL;
}

static void handle_wakeups(struct recorder *recorder, uint64_t now)
{
	if (now >= recorder->wakeup_paused_until)
		recorder->wakeup_paused_until = 0;
	for (unsigned i = WATCH_FIRST_WAKEUP; i < recorder->watches->len; i++) {
		if (has_fired(recorder, i)) {
			recorder->advance_due = MIN(recorder->advance_due, now + HOLD_BACK_NS);
			recorder->wakeup_paused_until =
				now + (modules_missed_deleted_binary(recorder->session->modules)
					       ? SHORT_WAKEUP_PAUSE_NS
					       : WAKEUP_PAUSE_NS);
		}
	}
}

static void handle_walk_wakeup(struct recorder *recorder, uint64_t now)
{
	struct token_bucket *wakeups = &recorder->walk_wakeups;
	token_bucket_refill(wakeups, now);
	wakeups->left -= 1000;
	uint64_t wait_ns =
		wakeups->left < 0 ? -wakeups->left * NS_PER_SECOND / wakeups->per_second : 0;
	recorder->walks_due = now + HOLD_BACK_NS + wait_ns;
}

static struct error *do_work(struct recorder *recorder)
{
	Session *session = recorder->session;
	if (has_fired(recorder, WATCH_SIGNALS))
		TRY(handle_signals(recorder));
	uint64_t now = host_clock_now();
	recorder->stopping |= now >= recorder->end || target_is_gone(session->target);
	if (recorder->stopping)
		return NULL;

	if (has_fired(recorder, WATCH_PROBED_FILES))
		probe_follower_read_changes(session->probe_follower);
	if (has_fired(recorder, WATCH_DETACHED)) {
		TRY(session_reattach(session));
		recorder->advance_due = MIN(recorder->advance_due, now + HOLD_BACK_NS);
	}
	handle_wakeups(recorder, now);
	if (has_fired(recorder, WATCH_WALKS))
		handle_walk_wakeup(recorder, now);
	bool cpu_changed =
		has_fired(recorder, WATCH_HOTPLUG) && hotplug_read_uevents(session->hotplug);
	bool new_cgroup = has_fired(recorder, WATCH_CGROUP) && target_read_inotify(session->target);
	bool resumed = has_fired(recorder, WATCH_RESUME);
	if (resumed)
		host_clock_await_jump(recorder->resume_fd);
	if (!cpu_changed && !new_cgroup && !resumed && !has_fired(recorder, WATCH_DRAIN) &&
	    now < next_advance(recorder))
		return NULL;

	recorder->advanced_at = now;
	if (now >= recorder->advance_due)
		recorder->advance_due = NEVER;
	if (now >= recorder->walks_due) {
		recorder->walks_due = NEVER;
		walk_programs_clear_wakeup(kernel_walk_programs(session->stacks->kernel));
	}
	uint64_t cut = stream_next_cut(session->stream);
	TRY(session_advance(session));
	bool has_cut = stream_next_cut(session->stream) != cut;
	if (has_cut)
		probe_follower_sweep(session->probe_follower);
	return reconfigure_follow_host(session, cpu_changed || has_cut);
}

static struct error *record_until_stopped(struct recorder *recorder, uint64_t duration_ns)
{
	if (recorder->command)
		TRY(command_start(recorder->command));
	announce(recorder->session, "");
	recorder->advanced_at = host_clock_now();
	recorder->end = duration_ns ? recorder->advanced_at + duration_ns : NEVER;
	/* An early first advance also tells whether the target is busy. */
	recorder->advance_due = recorder->advanced_at + WAKEUP_PAUSE_NS;
	while (!recorder->stopping) {
		TRY(wait_for_work(recorder));
		TRY(do_work(recorder));
		if (!recorder->stopping)
			TRY(bursts_advance(recorder->bursts));
	}
	if (notifies_supervisor(recorder->session))
		supervisor_stopping();
	TRY(session_stop(recorder->session));
	bursts_stop(recorder->bursts);
	return NULL;
}

struct error *recorder_run(const struct record_settings *settings, settings_reloader *reload,
			   void *context, int *status)
{
	g_autoptr(Command) command = NULL;
	if (settings->command)
		TRY(command_prepare(settings->command, &command));
	g_auto(Fd) signal_fd = -1;
	TRY(catch_signals(&signal_fd));
	g_autoptr(Session) session = NULL;
	TRY(session_open(settings, command ? command_pid(command) : 0, &session));

	g_autoptr(Bursts) bursts = bursts_new(session, settings);
	g_auto(Fd) resume_fd = host_clock_watch_jumps();
	g_autoptr(GArray) watches = g_array_new(false, false, sizeof(struct pollfd));
	struct recorder recorder = {
		.session = session,
		.bursts = bursts,
		.command = command,
		.reload = reload,
		.context = context,
		.signal_fd = signal_fd,
		.resume_fd = resume_fd,
		.watches = watches,
		.walks_due = NEVER,
		.walk_wakeups = token_bucket_full(WALK_WAKEUPS_BURST * 1000L,
						  WALK_WAKEUPS_PER_SECOND * 1000L),
	};
	TRY(record_until_stopped(&recorder, settings->duration_ns));

	if (command)
		command_stop(command, recorder.terminal_signal);
	if (!settings->stream.delivery.collectors) {
		g_autofree char *spool = g_shell_quote(delivery_spool_path(session->delivery));
		log_info("the chunks stay in the spool, to send later with:"
			 " perfleet-agent flush --spool %s --collector URL",
			 spool);
	}
	struct error *err = finish_delivery(&recorder);
	if (!err)
		bursts_finish(bursts);
	*status = command ? command_finish(command) : 0;
	return err;
}
