/*
 * An issuer is a service that hands out temporary S3 keys. This finds the one that the AWS_*
 * variables name, and contacts none.
 */
#pragma once

#include <stdbool.h>

#include "collector/objects/s3/location.h"

enum issuer_kind {
	ISSUER_WEB_IDENTITY, /* STS, for a token from Kubernetes or another OIDC provider */
	ISSUER_CONTAINER,    /* the agent of ECS or of EKS Pod Identity */
	ISSUER_INSTANCE,     /* EC2's instance metadata service, in version 2 */
};

typedef struct issuer {
	enum issuer_kind kind;
	char *url;
	char *name;       /* for messages; without the URL's path, which on ECS is a secret */
	bool direct;      /* never through a proxy */
	char *ca_path;    /* or NULL */
	char *token_path; /* read for each request; or NULL, and then: */
	char *token;      /* or NULL */
	char *role, *session_name; /* of a web identity */
} Issuer;

/* The first two set *issuer to NULL if the variables name none. Errors are ERROR_USAGE. */
struct error *issuer_of_web_identity(char **environment, const S3Location *location,
				     Issuer **issuer);
struct error *issuer_of_container(char **environment, const S3Location *location, Issuer **issuer);
struct error *issuer_of_instance(char **environment, const S3Location *location, Issuer **issuer);

void issuer_free(Issuer *issuer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Issuer, issuer_free)
