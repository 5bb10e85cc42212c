#include "collector/objects/s3/fetch_private.h"

#include "collector/objects/s3/http_private.h"
#include "collector/objects/s3/issued_private.h"
#include "shared/files.h"

#define ROLES_PATH "latest/meta-data/iam/security-credentials/"

enum {
	ANSWER_MAX = 256 << 10,
	TOKEN_MAX = 64 << 10, /* STS takes 20,000 characters */
};

struct call {
	const char *method; /* NULL for a GET */
	const char *path;   /* after the issuer's URL, or NULL */
	const char *header; /* or NULL */
	const char *body;   /* of a method other than GET */
};

typedef struct response {
	long status;
	GString *body;
	int64_t clock_offset_us;
} Response;

static void response_clear(struct response *response)
{
	if (response->body)
		g_string_free(response->body, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Response, response_clear)

static size_t receive(char *bytes, size_t unit, size_t count, void *data)
{
	GString *body = data;
	g_string_append_len(body, bytes, (gssize)count);
	return body->len > ANSWER_MAX ? 0 : count;
}

static int is_cancelled(void *data, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
			curl_off_t sent)
{
	const struct fetch_options *options = data;
	return *options->cancelled;
}

static void set_call(CURL *curl, const struct fetch_options *options, const struct call *call)
{
	const Issuer *issuer = options->issuer;
	g_autofree char *url = g_build_path("/", issuer->url, call->path, NULL);
	s3_http_configure(curl, url, issuer->ca_path);
	if (issuer->direct)
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(options->timeout_us / 1000));
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, options);
	if (call->method) {
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->body);
		curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
	}
}

/* Any HTTP status is a success here. */
static struct error *send_call(const struct fetch_options *options, const struct call *call,
			       struct response *response)
{
	response->body = g_string_new(NULL);
	CURL *curl = curl_easy_init();
	if (!curl)
		return error_new(ERROR_UNAVAILABLE, "libcurl cannot start a request");
	struct curl_slist *headers = call->header ? curl_slist_append(NULL, call->header) : NULL;
	char reason[CURL_ERROR_SIZE] = "";
	set_call(curl, options, call);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, response->body);
	CURLcode code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
	s3_http_read_clock(curl, &response->clock_offset_us);
	curl_easy_cleanup(curl);
	curl_slist_free_all(headers);
	if (response->body->len > ANSWER_MAX)
		return error_new(ERROR_LIMIT, "its answer is over %d KiB", ANSWER_MAX >> 10);
	return code == CURLE_OK ? NULL : s3_http_error(code, reason);
}

static const char *advice_for(const char *code)
{
	static const char *const advice[][2] = {
		{ "AccessDenied",
		  "the role must exist, and its trust policy must allow this token" },
		{ "ExpiredTokenException", "nothing has renewed the token file" },
		{ "InvalidIdentityToken", "IAM must know the token's provider and audience" },
		{ "RegionDisabledException", "activate STS in this region" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(advice); i++)
		if (strcmp(code, advice[i][0]) == 0)
			return advice[i][1];
	return NULL;
}

/* code may be empty, and advice NULL. */
static struct error *check_status(const struct response *response, const char *code,
				  const char *advice)
{
	static const char *const transient_codes[] = { "IDPCommunicationError", "Throttling",
						       "RequestLimitExceeded", NULL };
	if (response->status == HTTP_OK)
		return NULL;
	bool transient =
		s3_http_is_transient(response->status) || g_strv_contains(transient_codes, code);
	if (transient)
		advice = NULL;
	return error_new(transient ? ERROR_UNAVAILABLE : ERROR_DENIED, "it answers %ld%s%s%s%s",
			 response->status, *code ? " " : "", code, advice ? "; " : "",
			 advice ?: "");
}

/* The text goes into a header, which a line break would end. */
static bool is_one_line(const char *text)
{
	const char *end = text;
	while (g_ascii_isprint(*end))
		end++;
	return end > text && !*end;
}

/* *token stays NULL if the issuer takes none. */
static struct error *read_token(const Issuer *issuer, char **token)
{
	g_autoptr(GBytes) content = NULL;
	if (issuer->token_path)
		TRY(file_read(issuer->token_path, TOKEN_MAX, &content));
	*token = content ? g_strndup(g_bytes_get_data(content, NULL) ?: "",
				     g_bytes_get_size(content))
			 : g_strdup(issuer->token);
	if (*token && !is_one_line(g_strstrip(*token)))
		return error_new(ERROR_USAGE, "%s must hold a token on one line",
				 issuer->token_path ?: "AWS_CONTAINER_AUTHORIZATION_TOKEN");
	return NULL;
}

static void add_parameter(GString *form, const char *name, const char *value)
{
	g_string_append_printf(form, "&%s=", name);
	g_string_append_uri_escaped(form, value, NULL, false);
}

/* The token stands for a signature. In the body, it stays out of proxies' logs. */
static struct error *ask_sts(const struct fetch_options *options, struct response *response)
{
	g_autofree char *token = NULL;
	TRY(read_token(options->issuer, &token));
	g_autoptr(GString) form =
		g_string_new("Action=AssumeRoleWithWebIdentity&Version=2011-06-15");
	add_parameter(form, "RoleArn", options->issuer->role);
	add_parameter(form, "RoleSessionName", options->issuer->session_name);
	add_parameter(form, "WebIdentityToken", token);
	return send_call(options, &(struct call){ "POST", .body = form->str }, response);
}

static struct error *ask_container(const struct fetch_options *options, struct response *response)
{
	g_autofree char *token = NULL;
	TRY(read_token(options->issuer, &token));
	g_autofree char *header = token ? g_strconcat("Authorization: ", token, NULL) : NULL;
	return send_call(options, &(struct call){ .header = header }, response);
}

/* Sets *line to the first line of the answer. */
static struct error *ask_for_line(const struct fetch_options *options, const struct call *call,
				  const char *advice, char **line)
{
	g_auto(Response) response = { 0 };
	TRY(send_call(options, call, &response));
	TRY(check_status(&response, "", advice));
	*line = g_strstrip(g_strndup(response.body->str, strcspn(response.body->str, "\n")));
	return is_one_line(*line) ? NULL
				  : error_new(ERROR_INVALID, "its answer is not a line of text");
}

/* Renewals are rare, so each has a session of its own, and finds a role that was replaced. */
static struct error *ask_instance(const struct fetch_options *options, struct response *response)
{
	const struct call session = { "PUT", "latest/api/token",
				      "X-aws-ec2-metadata-token-ttl-seconds: 900", "" };
	g_autofree char *token = NULL;
	struct error *err = ask_for_line(options, &session, "is IMDSv2 turned on?", &token);
	if (err && err->code == ERROR_UNAVAILABLE)
		return error_wrap(err, "getting a session, which in a container takes a hop limit "
				       "of 2");
	TRY(err);

	g_autofree char *header = g_strconcat("X-aws-ec2-metadata-token: ", token, NULL);
	g_autofree char *role = NULL;
	TRY(ask_for_line(options, &(struct call){ .path = ROLES_PATH, .header = header },
			 "attach an instance profile with a role", &role));
	g_autofree char *escaped = g_uri_escape_string(role, "+=,@", false);
	g_autofree char *path = g_strconcat(ROLES_PATH, escaped, NULL);
	return send_call(options, &(struct call){ .path = path, .header = header }, response);
}

static struct error *ask(const struct fetch_options *options, struct s3_keys *keys,
			 int64_t *lifetime_us)
{
	enum issuer_kind kind = options->issuer->kind;
	g_auto(Response) response = { 0 };
	TRY(kind == ISSUER_WEB_IDENTITY ? ask_sts(options, &response)
	    : kind == ISSUER_CONTAINER  ? ask_container(options, &response)
					: ask_instance(options, &response));

	const struct span body = { (const uint8_t *)response.body->str, response.body->len };
	g_auto(Issued) issued = { 0 };
	g_autoptr(Error) malformed = kind == ISSUER_WEB_IDENTITY ? issued_parse_xml(body, &issued)
								 : issued_parse_json(body, &issued);
	const char *code = issued.code ?: "";
	TRY(check_status(&response, code, advice_for(code)));
	if (malformed)
		return g_steal_pointer(&malformed);

	int64_t issuer_now_us = g_get_real_time() + response.clock_offset_us;
	*lifetime_us =
		issued.expires ? issued.expiration_ns / 1000 - issuer_now_us : LIFETIME_UNKNOWN;
	*keys = issued.keys;
	issued.keys = (struct s3_keys){ 0 };
	return NULL;
}

struct error *fetch_keys(const struct fetch_options *options, struct s3_keys *keys,
			 int64_t *lifetime_us)
{
	return error_wrap(ask(options, keys, lifetime_us), "getting keys from %s",
			  options->issuer->name);
}
