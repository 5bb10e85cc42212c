/* Addresses, XML and the cache. The system tests have the requests. */
#include "tests/unit/unit.h"

#include <stdatomic.h>

#include "collector/objects/s3/answer_private.h"
#include "collector/objects/s3/cache_private.h"
#include "collector/objects/s3/location.h"
#include "shared/files.h"

enum {
	MIB = 1 << 20,
	OBJECTS = 3,
	OBJECT_SIZE = 3 * MIB + 12345,
};

static struct error *locate(const char *url, enum s3_addressing addressing, const char *variables,
			    const char *expected)
{
	g_auto(GStrv) environment = g_strsplit(variables, "|", -1);
	g_autoptr(S3Location) location = NULL;
	TRY(s3_location_parse(url, addressing, environment, &location));
	g_autofree char *found = g_strconcat(location->bucket_url, location->prefix, NULL);
	assert_string_equal(found, expected);
	return NULL;
}

static void locations_follow_aws_conventions(void **state)
{
	const enum s3_addressing any = S3_ADDRESSING_AUTO;
	assert_ok(locate("s3://b/p", any, "", "https://b.s3.us-east-1.amazonaws.com/p/"));
	assert_ok(locate(" S3://a.b/ ", any, "AWS_DEFAULT_REGION=eu-west-1\r|AWS_REGION=",
			 "https://s3.eu-west-1.amazonaws.com/a.b/"));
	assert_ok(locate("s3://b", S3_ADDRESSING_PATH, "AWS_REGION=cn-north-1",
			 "https://s3.cn-north-1.amazonaws.com.cn/b/"));
	assert_ok(locate("s3://b/p//q", any, "AWS_ENDPOINT_URL=HTTP://Store:80/s3/",
			 "http://store/s3/b/p/q/"));
	assert_ok(locate("s3://b", any, "AWS_ENDPOINT_URL=http://[::1]:9", "http://[::1]:9/b/"));
	assert_ok(locate("s3://b", S3_ADDRESSING_VIRTUAL,
			 "AWS_ENDPOINT_URL=http://x|AWS_ENDPOINT_URL_S3=https://y:9",
			 "https://b.y:9/"));

	assert_fails(locate("https://b/p", any, "", ""), ERROR_USAGE, "expected s3://BUCKET");
	assert_fails(locate("s3://key:secret@b", any, "", ""), ERROR_USAGE, "a bucket's name");
	assert_fails(locate("s3://b/../c", any, "", ""), ERROR_USAGE, "'..'");
	assert_fails(locate("s3://b", any, "AWS_REGION=a:b", ""), ERROR_USAGE, "AWS_REGION");
	assert_fails(locate("s3://b", any, "AWS_ENDPOINT_URL=store:9000", ""), ERROR_USAGE,
		     "must be http://");
	assert_fails(
		locate("s3://b", S3_ADDRESSING_VIRTUAL, "AWS_ENDPOINT_URL=http://127.0.0.1", ""),
		ERROR_USAGE, "--s3-addressing path");
}

static struct error *parse(const char *xml, size_t size, S3Answer **answer)
{
	return s3_answer_parse((struct span){ (const uint8_t *)xml, size }, answer);
}

static void no_part_of_a_listing_passes_for_the_whole(void **state)
{
	static const char xml[] =
		"<?xml version='1.0'?><ListBucketResult><IsTruncated>true</IsTruncated><Contents>"
		"<Key>a&amp;b</Key><LastModified>1970-01-01T00:00:01.500Z</LastModified>"
		"<Size>5000000000</Size><Owner><Key>no</Key></Owner></Contents>"
		"<NextContinuationToken>1/+=</NextContinuationToken></ListBucketResult>";
	g_autoptr(S3Answer) page = NULL;
	for (size_t size = 0; size < strlen(xml); size++) {
		g_autoptr(S3Answer) part = NULL;
		g_autoptr(Error) err = parse(xml, size, &part);
		assert_true(err || part->kind == S3_ANSWER_OTHER);
	}
	assert_ok(parse(xml, strlen(xml), &page));
	const struct s3_listed *object = &g_array_index(page->objects, struct s3_listed, 0);
	assert_int_equal(page->objects->len, 1);
	assert_string_equal(object->key, "a&b");
	assert_int_equal(object->size, 5000000000);
	assert_int_equal(object->written_ns, 1500000000);
	assert_string_equal(page->next_token, "1/+=");

	static const char endless[] =
		"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>";
	assert_fails(parse(endless, strlen(endless), &page), ERROR_INVALID, "no next page");
}

/* Object N, named by its digit, is the content from byte N on. */
struct rig {
	char *directory;
	uint8_t *content;
	Cache *cache;
	uint64_t max_bytes;
	atomic_uint fetches, fetched_bytes, seeds;
	unsigned failing_every; /* or 0 */
};

static struct error *fetch(void *context, const char *name, uint64_t position, uint64_t size,
			   GByteArray **bytes, uint64_t *object_size)
{
	struct rig *rig = context;
	unsigned number = ++rig->fetches;
	if (rig->failing_every && number % rig->failing_every == 0)
		return error_new(ERROR_UNAVAILABLE, "down");
	*object_size = OBJECT_SIZE;
	*bytes = g_byte_array_append(g_byte_array_new(), rig->content + (*name - '0') + position,
				     MIN(size, OBJECT_SIZE - position));
	rig->fetched_bytes += (*bytes)->len;
	return NULL;
}

static void rig_start(struct rig *rig, uint64_t max_bytes)
{
	*rig = (struct rig){ g_dir_make_tmp("perfleet-cache-XXXXXX", NULL),
			     g_malloc(OBJECT_SIZE + OBJECTS), .max_bytes = max_bytes };
	for (uint32_t i = 0; i < OBJECT_SIZE + OBJECTS; i++)
		rig->content[i] = (uint8_t)(i * 2654435761U >> 24);
	assert_ok(cache_open(&(struct cache_options){ rig->directory, max_bytes, fetch, rig },
			     &rig->cache));
}

static void rig_stop(struct rig *rig)
{
	cache_free(rig->cache);
	assert_int_equal(rmdir(rig->directory), 0);
	g_free(rig->directory);
	g_free(rig->content);
}

static struct error *read_and_compare(struct rig *rig, int object, uint64_t position, size_t size)
{
	g_autoptr(ObjectFile) file = NULL;
	g_autofree uint8_t *bytes = g_malloc(size);
	TRY(cache_open_file(rig->cache, (char[]){ (char)('0' + object), '\0' }, &file));
	TRY(object_file_read(file, position, bytes, size));
	g_assert_true(memcmp(bytes, rig->content + object + position, size) == 0);
	return NULL;
}

static void only_pages_that_are_read_are_fetched_and_the_oldest_go(void **state)
{
	struct rig rig;
	rig_start(&rig, (uint64_t)3 * MIB);
	for (int round = 0; round < 2; round++)
		assert_ok(read_and_compare(&rig, 0, OBJECT_SIZE - 16, 16));
	assert_int_equal(rig.fetched_bytes, MIB + OBJECT_SIZE % MIB);
	assert_fails(read_and_compare(&rig, 0, OBJECT_SIZE - 1, 2), ERROR_INVALID, "ends early");

	assert_ok(read_and_compare(&rig, 1, 0, 1));
	assert_ok(read_and_compare(&rig, 0, 0, 1));
	assert_ok(read_and_compare(&rig, 2, 0, 1));
	rig.fetches = 0;
	assert_ok(read_and_compare(&rig, 0, 0, 1));
	assert_int_equal(rig.fetches, 0);
	assert_ok(read_and_compare(&rig, 1, 0, 1));
	assert_int_equal(rig.fetches, 1);
	rig_stop(&rig);
}

static void whole_object_outlives_its_removal_whether_it_fits_or_not(void **state)
{
	g_autofree uint8_t *bytes = g_malloc(OBJECT_SIZE);
	for (uint64_t max_bytes = 0; max_bytes <= (uint64_t)4 * MIB;
	     max_bytes += (uint64_t)2 * MIB) {
		struct rig rig;
		g_auto(Fd) fd = -1;
		rig_start(&rig, max_bytes);
		assert_ok(cache_open_whole(rig.cache, "1", &fd));
		cache_evict(rig.cache, "1");
		assert_ok(fd_read_at(fd, 0, bytes, OBJECT_SIZE, "the copy"));
		assert_true(memcmp(bytes, rig.content + 1, OBJECT_SIZE) == 0);
		rig_stop(&rig);
	}
}

static void *read_at_random(void *data)
{
	struct rig *rig = data;
	g_autoptr(GRand) random = g_rand_new_with_seed(++rig->seeds);
	for (int i = 0; i < 60; i++) {
		int position = g_rand_int_range(random, 0, OBJECT_SIZE);
		int size = g_rand_int_range(random, 1, MIN(OBJECT_SIZE - position, MIB) + 1);
		g_autoptr(Error) err =
			read_and_compare(rig, g_rand_int_range(random, 0, OBJECTS), position, size);
		g_assert_true(!err || err->code == ERROR_UNAVAILABLE);
		if (i % 16 == 0)
			cache_evict(rig->cache, "0");
		if (i % 16 == 8)
			cache_add(rig->cache, "0", OBJECT_SIZE,
				  &(struct span){ rig->content, OBJECT_SIZE }, 1, -1);
		struct objects_stats counts = { 0 };
		cache_get_stats(rig->cache, &counts);
		g_assert_true(counts.cache_bytes <= rig->max_bytes);
	}
	return NULL;
}

static void threads_read_right_bytes_through_evictions_and_failures(void **state)
{
	for (uint64_t max_bytes = (uint64_t)2 * MIB; max_bytes <= (uint64_t)8 * MIB;
	     max_bytes *= 4) {
		struct rig rig;
		GThread *threads[4];
		rig_start(&rig, max_bytes);
		rig.failing_every = 7;
		for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
			threads[i] = g_thread_new("reader", read_at_random, &rig);
		for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
			g_thread_join(threads[i]);
		rig_stop(&rig);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(locations_follow_aws_conventions),
		cmocka_unit_test(no_part_of_a_listing_passes_for_the_whole),
		cmocka_unit_test(only_pages_that_are_read_are_fetched_and_the_oldest_go),
		cmocka_unit_test(whole_object_outlives_its_removal_whether_it_fits_or_not),
		cmocka_unit_test(threads_read_right_bytes_through_evictions_and_failures),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
