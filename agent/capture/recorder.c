#include "agent/capture/recorder.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "agent/capture/command.h"
#include "agent/delivery/host_clock.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/supervisor.h"

/* After the doorbell it is not heard for this long, so that a storm of execs costs little. */
#define DOORBELL_PAUSE_NS (20 * NS_PER_MS)

/* The same while programs are deleted so soon after they start that they lose their names. */
#define HURRIED_DOORBELL_PAUSE_NS HOLD_BACK_NS

/* While records come, they wait no longer than this: their processes may not stay. */
#define BUSY_INTERVAL_NS NS_PER_SECOND

/* No record tells that a process has moved into a cgroup. */
#define CGROUP_INTERVAL_NS (500 * NS_PER_MS)

#define NEVER UINT64_MAX

enum {
	WATCH_SIGNALS,
	WATCH_DRAIN,
	WATCH_HOTPLUG,
	WATCH_TARGET,
	WATCH_DETACHED,
	WATCH_CGROUP,
	WATCH_RESUME,
	WATCH_FIRST_DOORBELL,
};

struct recorder {
	Capture *capture;
	Command *command; /* or NULL */
	settings_reloader *reload;
	void *context;
	int signal_fd;
	int resume_fd;
	GArray *watches; /* struct pollfd */
	uint64_t end;
	uint64_t advanced_at;
	uint64_t doorbell_due;          /* when what rang the doorbell is ripe, or NEVER */
	uint64_t doorbell_paused_until; /* or 0 */
	bool stopping;
	bool signalled;      /* by SIGINT or SIGTERM */
	int terminal_signal; /* which the command has got too */
};

static sigset_t handled_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGCHLD);
	return signals;
}

/* Before any thread starts, so that all of them leave the signals to the descriptor. */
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
	finishing = recorder->capture->delivery;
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
static bool speaks_for_service(const Capture *capture)
{
	return capture->target->kind != TARGET_COMMAND;
}

static void announce(const Capture *capture, const char *lead)
{
	g_autofree char *events = counters_describe(capture->counters);
	g_autofree char *status = g_strconcat("recording ", events, NULL);
	log_info("%s%s", lead, status);
	if (speaks_for_service(capture))
		supervisor_ready(status);
}

static struct error *reload_settings(struct recorder *recorder)
{
	const struct record_settings *settings;
	struct error *refusal = recorder->reload(recorder->context, &settings);
	struct error *err = refusal ? NULL : capture_reload(recorder->capture, settings, &refusal);
	if (!refusal && !err)
		announce(recorder->capture, "reloaded the settings; now ");
	log_as_warning(error_wrap(refusal, "keeping the old settings"));
	return err;
}

static struct error *handle_signals(struct recorder *recorder)
{
	bool reload = false;
	for (struct signalfd_siginfo info; read(recorder->signal_fd, &info, sizeof(info)) > 0;) {
		if (info.ssi_signo == SIGHUP) {
			reload = true;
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
	const Capture *capture = recorder->capture;
	const GArray *pidfds = capture->target->pidfds, *doorbells = capture->buffers->doorbells;
	g_array_set_size(recorder->watches, 0);
	watch(recorder, recorder->signal_fd);
	watch(recorder, drain_ready_fd(capture->buffers->drain));
	watch(recorder, capture->hotplug ? hotplug_fd(capture->hotplug) : -1);
	/* Any one will do: the recording goes on until the last has ended. */
	watch(recorder, pidfds->len ? g_array_index(pidfds, int, 0) : -1);
	const TaskFilter *filter = capture->target->filter;
	watch(recorder, filter ? task_filter_detached_fd(filter) : -1);
	watch(recorder, capture->target->cgroup_news_fd);
	watch(recorder, recorder->resume_fd);
	for (unsigned i = 0; !recorder->doorbell_paused_until && i < doorbells->len; i++)
		watch(recorder, g_array_index(doorbells, struct ring, i).fd);
}

static uint64_t next_advance(const struct recorder *recorder)
{
	const Capture *capture = recorder->capture;
	const GArray *pidfds = capture->target->pidfds;
	uint64_t time =
		MIN(stream_next_cut(capture->stream) + HOLD_BACK_NS, recorder->doorbell_due);
	if (capture->target->kind == TARGET_CGROUP)
		return MIN(time, recorder->advanced_at + CGROUP_INTERVAL_NS);
	if (stream_is_busy(capture->stream) || (pidfds->len && g_array_index(pidfds, int, 0) < 0))
		return MIN(time, recorder->advanced_at + BUSY_INTERVAL_NS);
	return time;
}

static struct error *wait_for_work(struct recorder *recorder)
{
	list_watches(recorder);
	uint64_t until = MIN(next_advance(recorder), recorder->end);
	if (recorder->doorbell_paused_until)
		until = MIN(until, recorder->doorbell_paused_until);
	uint64_t now = host_clock_now(), wait = until - MIN(until, now);
	struct timespec timeout = { (time_t)(wait / NS_PER_SECOND), (long)(wait % NS_PER_SECOND) };
	if (ppoll(&g_array_index(recorder->watches, struct pollfd, 0), recorder->watches->len,
		  &timeout, NULL) < 0 &&
	    errno != EINTR)
		return error_errno(errno, "waiting for records");
	return NULL;
}

static void answer_doorbell(struct recorder *recorder, uint64_t now)
{
	if (now >= recorder->doorbell_paused_until)
		recorder->doorbell_paused_until = 0;
	for (unsigned i = WATCH_FIRST_DOORBELL; i < recorder->watches->len; i++) {
		if (has_fired(recorder, i)) {
			recorder->doorbell_due = MIN(recorder->doorbell_due, now + HOLD_BACK_NS);
			recorder->doorbell_paused_until =
				now + (modules_race_deletions(recorder->capture->modules)
					       ? HURRIED_DOORBELL_PAUSE_NS
					       : DOORBELL_PAUSE_NS);
		}
	}
}

static struct error *do_work(struct recorder *recorder)
{
	Capture *capture = recorder->capture;
	if (has_fired(recorder, WATCH_SIGNALS))
		TRY(handle_signals(recorder));
	uint64_t now = host_clock_now();
	recorder->stopping |= now >= recorder->end || target_is_gone(capture->target);
	if (recorder->stopping)
		return NULL;

	if (has_fired(recorder, WATCH_DETACHED)) {
		TRY(capture_adopt(capture));
		recorder->doorbell_due = MIN(recorder->doorbell_due, now + HOLD_BACK_NS);
	}
	answer_doorbell(recorder, now);
	bool cpu_news = has_fired(recorder, WATCH_HOTPLUG) && hotplug_has_news(capture->hotplug);
	bool new_cgroup =
		has_fired(recorder, WATCH_CGROUP) && target_has_cgroup_news(capture->target);
	bool resumed = has_fired(recorder, WATCH_RESUME);
	if (resumed)
		host_clock_await_jump(recorder->resume_fd);
	if (!cpu_news && !new_cgroup && !resumed && !has_fired(recorder, WATCH_DRAIN) &&
	    now < next_advance(recorder))
		return NULL;

	recorder->advanced_at = now;
	if (now >= recorder->doorbell_due)
		recorder->doorbell_due = NEVER;
	uint64_t cut = stream_next_cut(capture->stream);
	TRY(capture_advance(capture));
	return capture_follow_changes(capture, cpu_news || stream_next_cut(capture->stream) != cut);
}

static struct error *record_until_stopped(struct recorder *recorder, uint64_t duration_ns)
{
	if (recorder->command)
		TRY(command_start(recorder->command));
	announce(recorder->capture, "");
	recorder->advanced_at = host_clock_now();
	recorder->end = duration_ns ? recorder->advanced_at + duration_ns : NEVER;
	/* A first look soon, which also tells whether the target is busy. */
	recorder->doorbell_due = recorder->advanced_at + DOORBELL_PAUSE_NS;
	while (!recorder->stopping) {
		TRY(wait_for_work(recorder));
		TRY(do_work(recorder));
	}
	if (speaks_for_service(recorder->capture))
		supervisor_stopping();
	return capture_stop(recorder->capture);
}

struct error *recorder_run(const struct record_settings *settings, settings_reloader *reload,
			   void *context, int *status)
{
	g_autoptr(Command) command = NULL;
	if (settings->command)
		TRY(command_prepare(settings->command, &command));
	g_auto(Fd) signal_fd = -1;
	TRY(catch_signals(&signal_fd));
	g_autoptr(Capture) capture = NULL;
	TRY(capture_open(settings, command ? command_pid(command) : 0, &capture));

	g_auto(Fd) resume_fd = host_clock_watch_jumps();
	g_autoptr(GArray) watches = g_array_new(false, false, sizeof(struct pollfd));
	struct recorder recorder = {
		.capture = capture,
		.command = command,
		.reload = reload,
		.context = context,
		.signal_fd = signal_fd,
		.resume_fd = resume_fd,
		.watches = watches,
	};
	TRY(record_until_stopped(&recorder, settings->duration_ns));

	if (command)
		command_stop(command, recorder.terminal_signal);
	if (!settings->stream.delivery.collectors) {
		g_autofree char *spool = g_shell_quote(delivery_spool_path(capture->delivery));
		log_info("the chunks stay in the spool, to send later with:"
			 " perfleet-agent flush --spool %s --collector URL",
			 spool);
	}
	struct error *err = finish_delivery(&recorder);
	*status = command ? command_finish(command) : 0;
	return err;
}
