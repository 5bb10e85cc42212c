/* Parses the XML with which S3 answers: an error, or a page of a listing. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

struct s3_listed {
	char *key;
	uint64_t size;
	int64_t written_ns;
};

enum s3_answer_kind {
	S3_ANSWER_OTHER,
	S3_ANSWER_ERROR,
	S3_ANSWER_LISTING,
};

typedef struct s3_answer {
	enum s3_answer_kind kind;
	char *code;       /* an error's, such as NoSuchKey, or NULL; safe to log */
	GArray *objects;  /* struct s3_listed */
	char *next_token; /* NULL on a listing's last page */
} S3Answer;

/* ERROR_INVALID for anything but a whole document. The error quotes none of it. */
struct error *s3_answer_parse(struct span xml, S3Answer **answer);
void s3_answer_free(S3Answer *answer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Answer, s3_answer_free)

/* Only the code is kept of an error: its other parts may repeat the key id or the token. */
bool s3_is_error_code(const char *text);

/* A time as AWS writes it, in ISO 8601. */
bool s3_read_time(const char *text, int64_t *unix_ns);
