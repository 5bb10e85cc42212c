/* The issuers that variables name, and their answers. Nothing here makes a request. */
#include "tests/unit/unit.h"

#include "collector/objects/s3/issued_private.h"
#include "collector/objects/s3/issuer_private.h"

#define IDENTITY "AWS_WEB_IDENTITY_TOKEN_FILE=/token|AWS_ROLE_ARN=arn|"
#define FULL "AWS_CONTAINER_CREDENTIALS_FULL_URI="
#define RELATIVE "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI="
#define MODE "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE="

typedef struct error *issuer_finder(char **environment, const S3Location *location,
				    Issuer **issuer);

/* expected is the URL, followed by " direct" if no proxy may be used. */
static struct error *find(issuer_finder *finder, const char *variables, const char *expected)
{
	g_auto(GStrv) environment = g_strsplit(variables, "|", -1);
	g_autoptr(S3Location) location = NULL;
	g_autoptr(Issuer) issuer = NULL;
	assert_ok(s3_location_parse("s3://b", S3_ADDRESSING_AUTO, environment, &location));
	TRY(finder(environment, location, &issuer));
	g_autofree char *found = g_strconcat(issuer ? issuer->url : "none",
					     issuer && issuer->direct ? " direct" : "", NULL);
	assert_string_equal(found, expected);
	return NULL;
}

static void sts_is_that_of_the_region_and_its_partition(void **state)
{
	static const char *const cases[][2] = {
		{ "AWS_ROLE_ARN=arn", "none" },
		{ IDENTITY, "https://sts.us-east-1.amazonaws.com/" },
		{ IDENTITY "AWS_REGION=us-gov-west-1", "https://sts.us-gov-west-1.amazonaws.com/" },
		{ IDENTITY "AWS_REGION=cn-north-1", "https://sts.cn-north-1.amazonaws.com.cn/" },
		{ IDENTITY "AWS_REGION=eusc-de-east-1",
		  "https://sts.eusc-de-east-1.amazonaws.eu/" },
		{ IDENTITY "AWS_REGION=us-iso-east-1", "https://sts.us-iso-east-1.c2s.ic.gov/" },
		{ IDENTITY "AWS_REGION=us-isob-east-1",
		  "https://sts.us-isob-east-1.sc2s.sgov.gov/" },
		{ IDENTITY "AWS_ENDPOINT_URL_S3=http://s3",
		  "https://sts.us-east-1.amazonaws.com/" },
		{ IDENTITY "AWS_ENDPOINT_URL=http://all:9", "http://all:9/" },
		{ IDENTITY "AWS_ENDPOINT_URL=http://all|AWS_ENDPOINT_URL_STS=http://169.254.1.1/x",
		  "http://169.254.1.1/x direct" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_ok(find(issuer_of_web_identity, cases[i][0], cases[i][1]));
	assert_fails(find(issuer_of_web_identity, "AWS_WEB_IDENTITY_TOKEN_FILE=/token", ""),
		     ERROR_USAGE, "needs AWS_ROLE_ARN");
	assert_fails(find(issuer_of_web_identity, IDENTITY "AWS_ROLE_SESSION_NAME=a b", ""),
		     ERROR_USAGE, "AWS_ROLE_SESSION_NAME");
	assert_fails(find(issuer_of_web_identity, IDENTITY "AWS_ENDPOINT_URL_STS=sts:9", ""),
		     ERROR_USAGE, "AWS_ENDPOINT_URL_STS must be");
}

static void container_endpoint_without_tls_is_on_this_host(void **state)
{
	static const char *const cases[][2] = {
		{ "", "none" },
		{ RELATIVE "/v2/id?a=b|" FULL "https://x",
		  "http://169.254.170.2/v2/id?a=b direct" },
		{ RELATIVE "//x/@y", "http://169.254.170.2//x/@y direct" },
		{ FULL "http://169.254.170.23/v1/credentials",
		  "http://169.254.170.23/v1/credentials direct" },
		{ FULL "http://[fd00:ec2::23]/v1", "http://[fd00:ec2::23]/v1 direct" },
		{ FULL "http://127.1.2.3:9/", "http://127.1.2.3:9/ direct" },
		{ FULL "http://[::1]:9#@x", "http://[::1]:9/ direct" },
		{ FULL "HTTP://localhost", "http://localhost/ direct" },
		{ FULL "https://keys.example/a", "https://keys.example/a" },
	};
	static const char *const refused[] = {
		FULL "http://keys.example",
		FULL "http://169.254.169.254",
		FULL "http://169.254.170.22",
		FULL "http://127.0.0.1.example",
		FULL "http://localhost.example",
		FULL "http://[fd00:ec2::254]",
		FULL "http://128.0.0.1",
		FULL "http://keys.example#@127.0.0.1",
		FULL "http://127.0.0.1@keys.example",
		FULL "file:///etc/keys",
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_ok(find(issuer_of_container, cases[i][0], cases[i][1]));
	for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
		assert_fails(find(issuer_of_container, refused[i], ""), ERROR_USAGE,
			     "FULL_URI must");
	assert_fails(find(issuer_of_container, RELATIVE "3/v2", ""), ERROR_USAGE, "with a slash");
}

static void metadata_service_has_two_usual_addresses_and_no_proxy(void **state)
{
	assert_ok(find(issuer_of_instance, "", "http://169.254.169.254/ direct"));
	assert_ok(find(issuer_of_instance, MODE "ipv6", "http://[fd00:ec2::254]/ direct"));
	assert_ok(find(issuer_of_instance, MODE "IPv6|AWS_EC2_METADATA_SERVICE_ENDPOINT=http://x:9",
		       "http://x:9/ direct"));
	assert_fails(find(issuer_of_instance, MODE "6", ""), ERROR_USAGE, "IPv4 or IPv6");
	assert_fails(find(issuer_of_instance, "AWS_EC2_METADATA_DISABLED=True", ""), ERROR_USAGE,
		     "forbids");
}

static struct error *parse(const char *text, size_t size)
{
	const struct span answer = { (const uint8_t *)text, size };
	g_auto(Issued) issued = { 0 };
	TRY(*text == '<' ? issued_parse_xml(answer, &issued) : issued_parse_json(answer, &issued));
	assert_string_equal(issued.keys.id, "ID");
	assert_string_equal(issued.keys.secret, "a/+b");
	assert_string_equal(issued.keys.token, "t==");
	assert_true(issued.expires);
	assert_int_equal(issued.expiration_ns, 1500000000);
	return NULL;
}

static void only_a_whole_answer_gives_keys(void **state)
{
	static const char *const answers[] = {
		("<AssumeRoleWithWebIdentityResponse xmlns='x'><AssumeRoleWithWebIdentityResult>"
		 "<Credentials><SessionToken>\n t==\n </SessionToken><AccessKeyId>ID</AccessKeyId>"
		 "<SecretAccessKey>a/&#43;b</SecretAccessKey>"
		 "<Expiration>1970-01-01T00:00:01.5Z</Expiration></Credentials>"
		 "<Other><AccessKeyId>no</AccessKeyId></Other>"
		 "</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"),
		("{\"Code\": \"Success\", \"AccessKeyId\": \"ID\", \"SecretAccessKey\": \"a\\/+b\", "
		 "\"Token\": \"t==\", \"Expiration\": \"1970-01-01T01:00:01.500+01:00\"}"),
	};
	for (size_t i = 0; i < G_N_ELEMENTS(answers); i++) {
		for (size_t size = 0; size < strlen(answers[i]); size++)
			assert_fails(parse(answers[i], size), ERROR_INVALID, "its answer is not");
		assert_ok(parse(answers[i], strlen(answers[i])));
	}

	static const char *const bad[][2] = {
		{ "{\"Code\": \"AssumeRoleUnauthorizedAccess\"}",
		  "answers AssumeRoleUnauthorized" },
		{ "{\"AccessKeyId\": \"ID\", \"SecretAccessKey\": 1}",
		  "SecretAccessKey is missing" },
		{ "{\"AccessKeyId\": \"I\", \"SecretAccessKey\": \"s\", \"Token\": \"a\\nb\"}",
		  "special character" },
		{ "{\"AccessKeyId\": \"I\", \"SecretAccessKey\": \"s\", \"Expiration\": \"now\"}",
		  "Expiration is not a time" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_fails(parse(bad[i][0], strlen(bad[i][0])), ERROR_INVALID, bad[i][1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sts_is_that_of_the_region_and_its_partition),
		cmocka_unit_test(container_endpoint_without_tls_is_on_this_host),
		cmocka_unit_test(metadata_service_has_two_usual_addresses_and_no_proxy),
		cmocka_unit_test(only_a_whole_answer_gives_keys),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
