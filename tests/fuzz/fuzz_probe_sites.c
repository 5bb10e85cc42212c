/* The search for a probe's sites in a binary that a recorded process supplies, and their names. */
#include <sys/mman.h>

#include "agent/probe_sites/function_sites.h"
#include "agent/probe_sites/usdt_arguments.h"
#include "agent/probe_sites/usdt_sites.h"
#include "shared/files.h"

static const char *const probes[] = { "usdt:x:shop:sold",          "usdt:x:soled",
				      "latency:x:shop::sell",      "uprobe:x:main.main",
				      "uprobe:x:shop::sell(long)", "latency:x:count" };

static void check_arguments(const struct probe_site *site)
{
	g_assert(site->argument_count <= USDT_ARGUMENTS_MAX);
	for (unsigned i = 0; i < site->argument_count; i++) {
		const struct usdt_argument *argument = &site->arguments[i];
		g_assert(argument->size && 8 % argument->size == 0 && argument->shift <= 8);
		g_assert(argument->base >= USDT_NO_REGISTER && argument->base < 32 * 8);
		g_assert(argument->index >= USDT_NO_REGISTER && argument->index < 32 * 8);
	}
}

static bool find_variable(void *context, const char *name, uint64_t *address)
{
	*address = g_str_hash(name);
	return *name != '.';
}

static void parse_text(const char *text)
{
	g_autoptr(ProbeName) name = NULL;
	error_free(probe_name_parse(text, &name));
	g_assert(!name || (*name->path && *name->name));
	const unsigned machines[] = { EM_X86_64, EM_AARCH64 };
	for (unsigned i = 0; i < G_N_ELEMENTS(machines); i++) {
		struct probe_site site;
		usdt_arguments_parse(
			text, &(struct usdt_context){ machines[i], 4096, NULL, find_variable },
			&site);
		check_arguments(&site);
	}
}

static void search(const ProbedBinary *binary, const char *text)
{
	g_autoptr(ProbeName) name = NULL;
	g_assert(!probe_name_parse(text, &name));
	g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct probe_site));
	g_autofree char *warning = NULL;
	g_autoptr(Error) err = name->kind == PROBE_USDT
				       ? usdt_sites_find(binary, name, sites)
				       : function_sites_find(binary, name, false, sites, &warning);
	g_assert(err || (sites->len && sites->len <= PROBE_FILE_SITES_MAX));
	for (unsigned i = 0; i < sites->len; i++)
		check_arguments(&g_array_index(sites, struct probe_site, i));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	parse_text(text);

	g_auto(Fd) fd = memfd_create("binary", 0);
	g_assert(!fd_write_all(fd, (struct span){ data, size }, "the input"));
	g_autoptr(ProbedBinary) binary = NULL;
	/* The binary doubles as its own debug file. */
	g_autoptr(Error) err = probed_binary_open(&(struct probed_files){ fd, fd, true }, &binary);
	for (unsigned i = 0; !err && i < G_N_ELEMENTS(probes); i++)
		search(binary, probes[i]);
	return 0;
}
