/*
 * Handles agents' offers, leases and uploads of symbol files, and serves the files by debuginfod's
 * protocol.
 */
#include "collector/symbols/symbols.h"

#include "collector/api/handlers.h"
#include "collector/api/own_modules.h"
#include "collector/api/parameters.h"
#include "collector/store/store.h"
#include "collector/symbols/elf_names.h"
#include "collector/symbols/upload_lease.h"

enum {
	PIECE_SIZE = 256 << 10,
	SENDER_LENGTH_MAX = 64,
};

static struct error *read_module(const Request *request, struct module_id *module)
{
	if (module_id_from_hex(request_path_part(request, 0), module))
		return NULL;
	return error_new(ERROR_USAGE,
			 "a module is named by its build-id: 2 to %d hexadecimal digits",
			 2 * MODULE_ID_MAX);
}

/* Takes answer. */
static void reply_with_module(Request *request, const struct module_id *module, json_t *answer)
{
	char hex[MODULE_HEX_SIZE];
	json_object_set_new(answer, "module", json_string(module_id_hex(module, hex)));
	request_reply_json(request, 200, answer);
}

struct error *route_symbols_offer(struct service *service, Request *request)
{
	struct module_id module;
	struct wanted_symbols wanted;
	TRY(read_module(request, &module));
	TRY(symbols_offer(service->symbols, &module, &wanted));
	reply_with_module(
		request, &module,
		json_pack("{sb sb}", "wanted", wanted.layout, "wants_dwarf", wanted.dwarf));
	return NULL;
}

static struct error *read_sender(const Request *request, const char **sender)
{
	*sender = request_path_part(request, 1);

	size_t length = strspn(*sender, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-");
	if (length && length <= SENDER_LENGTH_MAX && !(*sender)[length])
		return NULL;
	return error_new(ERROR_USAGE, "a sender is named by 1 to %d letters, digits and hyphens",
			 SENDER_LENGTH_MAX);
}

struct error *route_lease_take(struct service *service, Request *request)
{
	struct module_id module;
	char hex[MODULE_HEX_SIZE];
	const char *sender;
	bool for_dwarf, granted;
	TRY(read_module(request, &module));
	TRY(read_sender(request, &sender));
	TRY(parameters_read_flag(request, "dwarf", false, &for_dwarf));
	TRY(upload_lease_take(service->catalog, module_id_hex(&module, hex), sender,
			      for_dwarf ? CONTENTS_DWARF : CONTENTS_LAYOUT, &granted));
	reply_with_module(request, &module, json_pack("{sb}", "granted", granted));
	return NULL;
}

struct error *route_lease_release(struct service *service, Request *request)
{
	struct module_id module;
	char hex[MODULE_HEX_SIZE];
	const char *sender;
	TRY(read_module(request, &module));
	TRY(read_sender(request, &sender));
	TRY(upload_lease_release(service->catalog, module_id_hex(&module, hex), sender));
	reply_with_module(request, &module, json_pack("{sb}", "granted", false));
	return NULL;
}

static void reserve_symbol_file(struct service *service, Request *request, uint64_t size,
				void **reservation)
{
	if (!*reservation)
		*reservation = g_memdup2(&(Reservation){ service->store, SPACE_SYMBOLS },
					 sizeof(Reservation));

	g_autoptr(Error) err = reservation_try_grow(*reservation, size);
	if (err && store_is_catching_up(err))
		request_refuse_as_busy(request, "%s", err->message);
	else if (err)
		request_fail(request, g_steal_pointer(&err));
}

static void release_symbol_file(void *reservation)
{
	reservation_clear(reservation);
	g_free(reservation);
}

const struct body_quota symbol_file_quota = { reserve_symbol_file, release_symbol_file };

struct error *route_symbols_put(struct service *service, Request *request)
{
	struct module_id module;
	bool stored;
	TRY(read_module(request, &module));
	TRY(symbols_put(service->symbols, request_body_reservation(request), &module,
			request_body_fd(request), &stored));
	reply_with_module(request, &module, json_pack("{sb}", "stored", stored));
	return NULL;
}

struct file_reader {
	GBytes *file;
	size_t position;
};

static struct error *next_piece(void *context, GByteArray *out)
{
	struct file_reader *reader = context;
	struct span file = span_of_bytes(reader->file);
	size_t size = MIN(PIECE_SIZE, file.size - reader->position);
	put_bytes(out, file.data + reader->position, size);
	reader->position += size;
	return NULL;
}

static void file_reader_free(void *reader)
{
	g_bytes_unref(((struct file_reader *)reader)->file);
	g_free(reader);
}

/* A scope gets one answer for another's module and for one that nobody has. */
static struct error *get_own_file(struct service *service, const Request *request,
				  const struct module_id *module, bool code, GBytes **out)
{
	g_autoptr(GBytes) file = NULL;
	g_autoptr(Error) err = symbols_get_file(service->symbols, module, code, &file);
	char hex[MODULE_HEX_SIZE];
	bool is_own = false;

	if (err && err->code != ERROR_NOT_FOUND)
		return g_steal_pointer(&err);
	if (file)
		TRY(own_modules_have(service, request, module, &is_own));
	if (!is_own)
		return error_new(ERROR_NOT_FOUND,
				 "there is no %s for %s among the modules of this token's samples",
				 code ? "executable" : "debug file", module_id_hex(module, hex));
	*out = g_steal_pointer(&file);
	return NULL;
}

struct error *route_buildid(struct service *service, Request *request)
{
	struct module_id module;
	TRY(read_module(request, &module));
	const char *kind = request_path_part(request, 1);
	bool code = strcmp(kind, "executable") == 0;
	if (!code && strcmp(kind, "debuginfo") != 0)
		return error_new(ERROR_NOT_FOUND, "only debuginfo and executable are served");
	GBytes *file = NULL;
	TRY(request_scope(request) ? get_own_file(service, request, &module, code, &file)
				   : symbols_get_file(service->symbols, &module, code, &file));
	g_autofree char *size = g_strdup_printf("%zu", g_bytes_get_size(file));
	request_add_reply_header(request, "X-DEBUGINFOD-SIZE", size);
	/* The file is streamed, because a whole reply is gzipped in memory at once. */
	struct file_reader *reader = g_new(struct file_reader, 1);
	*reader = (struct file_reader){ file };
	request_reply_stream(request, &(struct byte_stream){ "application/octet-stream", NULL,
							     next_piece, file_reader_free, reader,
							     g_bytes_get_size(file) });
	return NULL;
}
