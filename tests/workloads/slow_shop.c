/*
 * slow_shop [--gate] DIRECTORY [STALL...]
 *
 * An HTTP server with a pool of threads, on the loopback address. It starts its own customers, and
 * the supplier whom it asks for prices and stock, as processes. After every 3 s of usual load it
 * plays the next STALL, and prints its name and from when to when as Unix times.
 *
 *   lock  The thread "refresher" holds the lock on the prices while the supplier takes 2 s.
 *   disk  The thread "journal" holds the lock on the orders while it writes through to a file in
 *         DIRECTORY for 2 s.
 *   peer  The supplier takes 2 s to answer the workers themselves.
 *   cpu   The thread "reports" computes for 2 s, which uses up its cgroup's CPU quota, if
 *         that is as low as 30%.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "workload.h"

#define USUAL_SECONDS 3
#define STALL_SECONDS 2

enum {
	WORKERS = 8,
	CUSTOMERS = 4,
	QUEUE_SIZE = 64,
	JOURNAL_BLOCK = 8 << 20,
};

struct stall {
	const char *name;
	const char *thread; /* NULL for the main thread */
	void (*play)(void);
};

static struct sockaddr_in shop_address, supplier_address;
static const char *directory;
static pthread_mutex_t prices_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t orders_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic double supplier_slow_until;

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	const struct stall *playing;
} stage = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static struct {
	pthread_mutex_t lock;
	pthread_cond_t filled;
	int connections[QUEUE_SIZE];
	unsigned head, tail;
} queue = { .lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER };

static void start_thread(const char *name, void *(*body)(void *), void *context)
{
	pthread_t thread;

	/* A thread inherits its name, and so has it from its first sample. */
	char own[16];
	prctl(PR_GET_NAME, own);
	prctl(PR_SET_NAME, name);
	require(pthread_create(&thread, NULL, body, context) == 0, "pthread_create");
	prctl(PR_SET_NAME, own);
	pthread_detach(thread);
}

static int listen_on_loopback(struct sockaddr_in *address)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(*address);

	*address = (struct sockaddr_in){ .sin_family = AF_INET,
					 .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	require(listener >= 0 && bind(listener, (struct sockaddr *)address, size) == 0 &&
			listen(listener, QUEUE_SIZE) == 0 &&
			getsockname(listener, (struct sockaddr *)address, &size) == 0,
		"listen");
	return listener;
}

INLINE int connect_to(const struct sockaddr_in *address)
{
	int peer = socket(AF_INET, SOCK_STREAM, 0);

	require(peer >= 0 && connect(peer, (const struct sockaddr *)address, sizeof(*address)) == 0,
		"connect");
	return peer;
}

/* The question is how many seconds the supplier shall take. */
INLINE void ask_supplier(int supplier, double seconds)
{
	char answer;

	require(send(supplier, &seconds, sizeof(seconds), 0) > 0 &&
			recv(supplier, &answer, 1, 0) == 1,
		"supplier");
}

NAMED void search_warehouse(double seconds)
{
	usleep((useconds_t)(seconds * 1e6));
}

NAMED void *answer_shop(void *context)
{
	int shop = (int)(intptr_t)context;
	double seconds;

	while (recv(shop, &seconds, sizeof(seconds), MSG_WAITALL) == sizeof(seconds)) {
		if (seconds > 0)
			search_warehouse(seconds);
		send(shop, "y", 1, MSG_NOSIGNAL);
	}
	close(shop);
	return NULL;
}

NAMED void run_supplier(int listener)
{
	for (intptr_t shop; (shop = accept(listener, NULL, NULL)) >= 0;)
		start_thread("supplier", answer_shop, (void *)shop);
}

NAMED void *place_orders(void *unused)
{
	static const char request[] = "GET /order HTTP/1.0\r\n\r\n";
	char reply[256];

	for (;; usleep(20000)) {
		int shop = connect_to(&shop_address);

		send(shop, request, strlen(request), MSG_NOSIGNAL);
		while (recv(shop, reply, sizeof(reply), 0) > 0)
			continue;
		close(shop);
	}
	return unused;
}

NAMED void run_customers(int count)
{
	for (int i = 1; i < count; i++)
		start_thread("customer", place_orders, NULL);
	place_orders(NULL);
}

static void start_process(const char *name, void (*body)(int), int parameter)
{
	pid_t shop = getpid();
	pid_t child = fork();

	require(child >= 0, "fork");
	if (child)
		return;
	prctl(PR_SET_NAME, name);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() == shop)
		body(parameter);
	_exit(0);
}

NAMED void price_basket(void)
{
	pthread_mutex_lock(&prices_lock);
	pthread_mutex_unlock(&prices_lock);
	spin_for(0.0004);
}

NAMED void check_stock(int supplier)
{
	ask_supplier(supplier, supplier_slow_until - clock_seconds(CLOCK_MONOTONIC));
}

NAMED void save_order(void)
{
	pthread_mutex_lock(&orders_lock);
	pthread_mutex_unlock(&orders_lock);
}

NAMED void render_page(void)
{
	spin_for(0.0006);
}

NAMED void handle_request(int customer, int supplier)
{
	static const char reply[] = "HTTP/1.0 200 OK\r\n\r\nThank you.\n";
	char request[256];

	if (recv(customer, request, sizeof(request), 0) <= 0)
		return;
	price_basket();
	check_stock(supplier);
	save_order();
	render_page();
	send(customer, reply, strlen(reply), MSG_NOSIGNAL);
}

NAMED int next_connection(void)
{
	pthread_mutex_lock(&queue.lock);
	while (queue.head == queue.tail)
		pthread_cond_wait(&queue.filled, &queue.lock);
	int customer = queue.connections[queue.head++ % QUEUE_SIZE];
	pthread_mutex_unlock(&queue.lock);
	return customer;
}

NAMED void *run_worker(void *unused)
{
	for (int supplier = connect_to(&supplier_address);;) {
		int customer = next_connection();

		handle_request(customer, supplier);
		close(customer);
	}
	return unused;
}

NAMED void *accept_connections(void *listener)
{
	for (int customer; (customer = accept(*(int *)listener, NULL, NULL)) >= 0;) {
		pthread_mutex_lock(&queue.lock);
		if (queue.tail - queue.head < QUEUE_SIZE)
			queue.connections[queue.tail++ % QUEUE_SIZE] = customer;
		else
			close(customer);
		pthread_mutex_unlock(&queue.lock);
		pthread_cond_signal(&queue.filled);
	}
	return NULL;
}

NAMED void fetch_prices(void)
{
	int supplier = connect_to(&supplier_address);

	ask_supplier(supplier, STALL_SECONDS);
	close(supplier);
}

NAMED void refresh_prices(void)
{
	pthread_mutex_lock(&prices_lock);
	fetch_prices();
	pthread_mutex_unlock(&prices_lock);
}

NAMED void write_journal(void)
{
	static char block[JOURNAL_BLOCK];
	int file = open(directory, O_TMPFILE | O_WRONLY, 0600);

	require(file >= 0, directory);
	for (double end = clock_seconds(CLOCK_MONOTONIC) + STALL_SECONDS;
	     clock_seconds(CLOCK_MONOTONIC) < end;)
		require(pwrite(file, block, sizeof(block), 0) > 0 && fsync(file) == 0, "journal");
	close(file);
}

NAMED void flush_orders(void)
{
	pthread_mutex_lock(&orders_lock);
	write_journal();
	pthread_mutex_unlock(&orders_lock);
}

NAMED void pass_time(unsigned seconds)
{
	sleep(seconds);
}

NAMED void slow_supplier_down(void)
{
	supplier_slow_until = clock_seconds(CLOCK_MONOTONIC) + STALL_SECONDS;
	pass_time(STALL_SECONDS);
}

NAMED void build_report(void)
{
	for (double end = clock_seconds(CLOCK_MONOTONIC) + STALL_SECONDS;
	     clock_seconds(CLOCK_MONOTONIC) < end;)
		spin_for(0.001);
}

static struct stall stalls[] = {
	{ .name = "lock", .thread = "refresher", .play = refresh_prices },
	{ .name = "disk", .thread = "journal", .play = flush_orders },
	{ .name = "peer", .play = slow_supplier_down },
	{ .name = "cpu", .thread = "reports", .play = build_report },
};

#define STALLS_END (stalls + sizeof(stalls) / sizeof(*stalls))

static void set_playing(const struct stall *stall)
{
	pthread_mutex_lock(&stage.lock);
	stage.playing = stall;
	pthread_mutex_unlock(&stage.lock);
	pthread_cond_broadcast(&stage.changed);
}

NAMED void wait_for_turn(const struct stall *stall)
{
	pthread_mutex_lock(&stage.lock);
	while (stage.playing != stall)
		pthread_cond_wait(&stage.changed, &stage.lock);
	pthread_mutex_unlock(&stage.lock);
}

NAMED void *run_job(void *context)
{
	for (const struct stall *stall = context;; set_playing(NULL)) {
		wait_for_turn(stall);
		stall->play();
	}
	return NULL;
}

static void play(const char *name)
{
	struct stall *stall = stalls;

	while (stall < STALLS_END && strcmp(stall->name, name) != 0)
		stall++;
	errno = EINVAL;
	require(stall < STALLS_END, name);

	double began = clock_seconds(CLOCK_REALTIME);
	if (stall->thread)
		set_playing(stall);
	else
		stall->play();
	wait_for_turn(NULL);
	printf("%s %.3f %.3f\n", name, began, clock_seconds(CLOCK_REALTIME));
	fflush(stdout);
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	errno = EINVAL;
	require(argc >= 2, "usage: slow_shop DIRECTORY [lock|disk|peer|cpu]...");
	directory = argv[1];

	static int listener;
	listener = listen_on_loopback(&shop_address);
	start_process("supplier", run_supplier, listen_on_loopback(&supplier_address));
	start_process("customer", run_customers, CUSTOMERS);

	start_thread("acceptor", accept_connections, &listener);
	for (int i = 1; i <= WORKERS; i++) {
		char name[16];

		snprintf(name, sizeof(name), "worker-%d", i);
		start_thread(name, run_worker, NULL);
	}
	for (struct stall *stall = stalls; stall < STALLS_END; stall++) {
		if (stall->thread)
			start_thread(stall->thread, run_job, stall);
	}

	for (int i = 2; i < argc; i++) {
		pass_time(USUAL_SECONDS);
		play(argv[i]);
	}
	pass_time(USUAL_SECONDS);
	return 0;
}
