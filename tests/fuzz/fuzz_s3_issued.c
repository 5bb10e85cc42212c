/* An issuer's answer gives keys that fit in headers, or an error. */
#include "collector/objects/s3/issued_private.h"

static void check(struct error *(*parse)(struct span, struct issued *), struct span answer)
{
	g_auto(Issued) issued = { 0 };
	g_autoptr(Error) err = parse(answer, &issued);
	g_assert_true(!issued.code || (err && !strpbrk(issued.code, " \r\n")));
	if (err)
		return;
	g_assert_true(*issued.keys.id && *issued.keys.secret);
	g_assert_null(strpbrk(issued.keys.id, " \r\n"));
	g_assert_null(strpbrk(issued.keys.token ?: "", " \r\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check(issued_parse_xml, (struct span){ data, size });
	check(issued_parse_json, (struct span){ data, size });
	return 0;
}
