/* Parses an issuer's answers: XML from STS, and JSON from the others. Errors quote none of them. */
#pragma once

#include "collector/objects/s3/credentials_private.h"
#include "shared/bytes.h"

typedef struct issued {
	struct s3_keys keys;
	bool expires; /* and then, by the issuer's clock: */
	int64_t expiration_ns;
	char *code; /* an error's, such as AccessDenied, or NULL; safe to log */
} Issued;

void issued_clear(struct issued *issued);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Issued, issued_clear)

/* ERROR_INVALID unless the answer holds usable keys. It may have set the code even so. */
struct error *issued_parse_xml(struct span xml, struct issued *issued);
struct error *issued_parse_json(struct span json, struct issued *issued);
