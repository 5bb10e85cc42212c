#include "collector/objects/s3/objects_s3.h"

#include <errno.h>
#include <sys/stat.h>

#include "collector/objects/backend.h"
#include "collector/objects/s3/cache_private.h"
#include "collector/objects/s3/client_private.h"

enum {
	DEFAULT_TIMEOUT_US = 10 * G_USEC_PER_SEC,
	KEYS_PER_PAGE = 1000,
};

struct s3_objects {
	struct objects base;
	S3Location *location;
	S3Credentials *credentials;
	S3Client *client;
	Cache *cache;
};

static struct s3_objects *s3_of(Objects *base)
{
	return (struct s3_objects *)base;
}

static void backend_free(Objects *base)
{
	struct s3_objects *s3 = s3_of(base);
	g_clear_pointer(&s3->cache, cache_free);
	g_clear_pointer(&s3->client, s3_client_free);
	s3_credentials_free(s3->credentials);
	s3_location_free(s3->location);
	g_free(s3);
}

static struct error *run_on_key(struct s3_objects *s3, const char *name, struct s3_request request,
				struct s3_reply *reply)
{
	g_autofree char *key = g_strconcat(s3->location->prefix, name, NULL);
	g_autofree char *target = g_uri_escape_string(key, "/", false);
	request.target = target;
	struct error *err = s3_client_run(s3->client, &request, reply, NULL);
	return err && err->code == ERROR_NOT_FOUND ? error_wrap(err, "object %s", name) : err;
}

static struct error *put(struct s3_objects *s3, const char *name, struct s3_request request)
{
	g_auto(S3Reply) reply = { 0 };
	request.kind = OBJECT_PUT;
	TRY(run_on_key(s3, name, request, &reply));
	cache_add(s3->cache, name, request.size, request.parts, request.part_count, request.fd);
	return NULL;
}

static struct error *backend_put(Objects *base, const char *name, const struct span *parts,
				 size_t count)
{
	struct s3_request request = { .parts = parts, .part_count = count, .fd = -1 };
	for (size_t i = 0; i < count; i++)
		request.size += parts[i].size;
	return put(s3_of(base), name, request);
}

static struct error *backend_put_file(Objects *base, const char *name, int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return error_errno(errno, "reading the source of %s", name);
	return put(s3_of(base), name, (struct s3_request){ .fd = fd, .size = status.st_size });
}

static struct error *fetch(void *context, const char *name, uint64_t position, uint64_t size,
			   GByteArray **bytes, uint64_t *object_size)
{
	const struct s3_request request = { OBJECT_GET, .position = position, .size = size };
	g_auto(S3Reply) reply = { 0 };
	TRY(run_on_key(context, name, request, &reply));
	*bytes = g_steal_pointer(&reply.body);
	*object_size = reply.object_size;
	return NULL;
}

static struct error *backend_open(Objects *base, const char *name, int *fd)
{
	return cache_open_whole(s3_of(base)->cache, name, fd);
}

static struct error *backend_open_file(Objects *base, const char *name, ObjectFile **file)
{
	return cache_open_file(s3_of(base)->cache, name, file);
}

static struct error *backend_remove(Objects *base, const char *name)
{
	g_auto(S3Reply) reply = { 0 };
	g_autoptr(Error) err =
		run_on_key(s3_of(base), name, (struct s3_request){ OBJECT_DELETE }, &reply);
	cache_evict(s3_of(base)->cache, name);
	return err && err->code != ERROR_NOT_FOUND ? g_steal_pointer(&err) : NULL;
}

/* As in a directory, what lies in a folder below is left out: it may be another collector's. */
static struct error *visit_page(const struct s3_objects *s3, const char *prefix,
				const S3Answer *page, object_visitor *visit, void *context)
{
	for (unsigned i = 0; i < page->objects->len; i++) {
		const struct s3_listed *object = &g_array_index(page->objects, struct s3_listed, i);
		if (!g_str_has_prefix(object->key, prefix))
			continue;
		const char *leaf = object->key + strlen(prefix);
		if (*leaf && !strchr(leaf, '/'))
			TRY(visit(context, object->key + strlen(s3->location->prefix), object->size,
				  object->written_ns));
	}
	return NULL;
}

static struct error *backend_list(Objects *base, const char *folder, object_visitor *visit,
				  void *context)
{
	const struct s3_objects *s3 = s3_of(base);
	g_autofree char *prefix = g_strconcat(s3->location->prefix, folder, "/", NULL);
	g_autofree char *target = s3_listing_target(prefix, KEYS_PER_PAGE, NULL);
	while (target) {
		struct s3_request request = { OBJECT_LIST, target };
		g_auto(S3Reply) reply = { 0 };
		g_autoptr(S3Answer) page = NULL;
		TRY(s3_client_run(s3->client, &request, &reply, &page));
		g_autofree char *asked = target;
		target = page->next_token ? s3_listing_target(prefix, KEYS_PER_PAGE, page) : NULL;
		if (g_strcmp0(asked, target) == 0)
			return error_new(ERROR_UNAVAILABLE, "the object store %s repeats a page",
					 s3->location->name);
		TRY(visit_page(s3, prefix, page, visit, context));
	}
	return NULL;
}

static void backend_evict(Objects *base, const char *name)
{
	cache_evict(s3_of(base)->cache, name);
}

static struct error *backend_check(Objects *base)
{
	return s3_client_check(s3_of(base)->client);
}

static void backend_get_stats(Objects *base, struct objects_stats *stats)
{
	s3_client_get_stats(s3_of(base)->client, stats);
	cache_get_stats(s3_of(base)->cache, stats);
	s3_credentials_get_stats(s3_of(base)->credentials, stats);
}

static const struct objects_backend s3_backend = {
	.free = backend_free,
	.put = backend_put,
	.put_file = backend_put_file,
	.open = backend_open,
	.open_file = backend_open_file,
	.remove = backend_remove,
	.list = backend_list,
	.evict = backend_evict,
	.check = backend_check,
	.get_stats = backend_get_stats,
};

struct error *objects_open_s3(const struct s3_options *options, const char *cache_directory,
			      Objects **objects)
{
	struct s3_objects *s3 = g_new0(struct s3_objects, 1);
	s3->base.backend = &s3_backend;
	g_autoptr(Objects) opened = &s3->base;
	g_auto(GStrv) environment = g_get_environ();
	TRY(error_wrap(
		s3_location_parse(options->url, options->addressing, environment, &s3->location),
		"--objects"));
	struct s3_options filled = *options;
	filled.timeout_ns = options->timeout_ns ?: DEFAULT_TIMEOUT_US * INT64_C(1000);
	TRY(error_wrap(s3_credentials_open(&filled, s3->location, environment, &s3->credentials),
		       "%s", s3->location->name));
	TRY(s3_client_open(s3->location, s3->credentials, filled.timeout_ns / 1000, &s3->client));
	const struct cache_options cache = { cache_directory, options->cache_size, fetch, s3 };
	TRY(cache_open(&cache, &s3->cache));
	*objects = g_steal_pointer(&opened);
	return NULL;
}
