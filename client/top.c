/* `perfleet top` keeps a report of the latest samples on the screen, and refreshes it. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "client/commands.h"
#include "client/interrupt.h"
#include "client/terminal.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/units.h"

/* Agents send every 10 s, so a much shorter span would often be empty. */
#define DEFAULT_FROM "now-1m"

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"
#define GO_HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_REST "\033[J"

enum {
	POLL_MS = 100,
	SCREEN_ROWS_ASKED = 250,
	PLAIN_ROWS_ASKED = 20,
};

struct top {
	const struct flags *flags;
	Connection *connection;
	const char *uri;
	bool on_screen, has_keys, paused, quits;
	struct termios keys_before;
	struct winsize size;
	GString *report;       /* the latest good one */
	struct error *failure; /* of the latest try */
};

static void print(const char *text)
{
	(void)fputs(text, stdout);
	(void)fflush(stdout);
}

static void screen_enter(struct top *top)
{
	top->has_keys = tcgetattr(STDIN_FILENO, &top->keys_before) == 0;
	if (top->has_keys) {
		struct termios keys = top->keys_before;

		keys.c_lflag &= ~(ICANON | ECHO);
		keys.c_cc[VMIN] = 1;
		keys.c_cc[VTIME] = 0;
		/* Read as a key, so that the screen is put back first. */
		keys.c_cc[VSUSP] = _POSIX_VDISABLE;
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	}
	print(ENTER_SCREEN);
}

static void screen_leave(struct top *top)
{
	print(LEAVE_SCREEN);
	if (top->has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &top->keys_before);
}

static struct winsize screen_size(void)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	return (struct winsize){ .ws_row = size.ws_row ?: 24, .ws_col = size.ws_col ?: 80 };
}

static char *status_line(const struct top *top)
{
	const char *from = flags_parameter(top->flags, "from") ?: DEFAULT_FROM;

	if (top->failure)
		return g_strdup_printf("Not up to date: %s", top->failure->message);
	return g_strdup_printf("%s, last %s    q quits, space %s",
			       connection_address(top->connection), from + strlen("now-"),
			       top->paused ? "goes on (paused)" : "pauses");
}

static void add_line(const struct top *top, GString *out, const char *style, const char *line)
{
	g_string_append(out, CLEAR_LINE);
	terminal_append(out, terminal_uses_colour(top->flags->colour) ? style : NULL,
			(struct span){ (const uint8_t *)line, strlen(line) }, top->size.ws_col - 1);
}

static void screen_draw(struct top *top)
{
	top->size = screen_size();

	g_autoptr(GString) out = g_string_new(GO_HOME);
	g_auto(GStrv) lines = g_strsplit(top->report->str, "\n", top->size.ws_row);
	g_autofree char *status = status_line(top);

	add_line(top, out, top->failure ? STYLE_YELLOW : STYLE_BOLD, status);
	for (int i = 0; i + 1 < top->size.ws_row && lines[i]; i++) {
		g_string_append_c(out, '\n');
		add_line(top, out, report_line_style(lines[i]), lines[i]);
	}
	print(g_string_append(out, CLEAR_REST)->str);
}

static void take_key(struct top *top)
{
	unsigned char key = 0;

	if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') {
		top->quits = true;
	} else if (key == ' ') {
		top->paused = !top->paused;
	} else if (key && key == top->keys_before.c_cc[VSUSP]) {
		screen_leave(top);
		kill(0, SIGTSTP);
		screen_enter(top);
	}
	screen_draw(top);
}

/* Waits up to wait_ms for a key. Returns whether it is time to end. */
static bool wait_for_key(struct top *top, int wait_ms)
{
	struct pollfd keys = { STDIN_FILENO, POLLIN };

	if (poll(&keys, top->has_keys, wait_ms) > 0)
		take_key(top);

	struct winsize size = screen_size();
	if (top->on_screen && memcmp(&size, &top->size, sizeof(size)) != 0)
		screen_draw(top);
	return top->quits || interrupted();
}

static bool gives_up(void *top)
{
	return wait_for_key(top, 0);
}

static struct error *print_plain(const struct top *top)
{
	g_auto(Printer) printer = { terminal_uses_colour(top->flags->colour) ? report_line_style
									     : NULL };

	if (top->failure) {
		log_warning("%s", top->failure->message);
		return NULL;
	}
	TRY(printer_take(&printer,
			 (struct span){ (const uint8_t *)top->report->str, top->report->len }));
	return printer_take(&printer, (struct span){ (const uint8_t *)"\n", 1 });
}

/* After the first good answer, an unavailable collector is retried and does not end the command. */
static struct error *refresh(struct top *top)
{
	g_autoptr(GString) report = g_string_new(NULL);

	g_clear_pointer(&top->failure, error_free);
	top->failure = connection_get_whole(top->connection, top->uri,
					    &(struct receiver){ NULL, gives_up, top }, report);
	if (top->quits || interrupted()) {
		g_clear_pointer(&top->failure, error_free);
		return NULL;
	}
	if (top->failure && (top->failure->code != ERROR_UNAVAILABLE || !top->report->len))
		return g_steal_pointer(&top->failure);
	if (!top->failure)
		g_string_assign(top->report, report->str);
	if (!top->on_screen)
		return print_plain(top);
	screen_draw(top);
	return NULL;
}

static struct error *run(struct top *top)
{
	for (uint64_t done = 1;; done++) {
		TRY(refresh(top));
		if (done == top->flags->iterations)
			return g_steal_pointer(&top->failure);

		int64_t next_us = g_get_monotonic_time() + top->flags->delay_ns / 1000;
		do {
			if (wait_for_key(top, POLL_MS))
				return NULL;
		} while (top->paused || g_get_monotonic_time() < next_us);
	}
}

struct error *command_top(const struct flags *flags, Connection *connection)
{
	g_autoptr(GString) uri = flags_make_uri(flags, "report?format=text", NULL);
	g_autoptr(GString) report = g_string_new(NULL);
	/* A run with --iterations is meant to be read afterwards. */
	struct top top = { flags, connection, .report = report,
			   .on_screen = terminal_is_capable(STDOUT_FILENO) && !flags->iterations };

	if (!flags_parameter(flags, "from"))
		uri_add_parameter(uri, "from", DEFAULT_FROM);
	if (!flags_parameter(flags, "limit"))
		g_string_append_printf(uri, "&limit=%d",
				       top.on_screen ? SCREEN_ROWS_ASKED : PLAIN_ROWS_ASKED);
	top.uri = uri->str;
	if (top.on_screen) {
		interrupt_defer();
		screen_enter(&top);
	}

	struct error *err = run(&top);
	if (top.on_screen)
		screen_leave(&top);
	error_free(top.failure);
	return err;
}
