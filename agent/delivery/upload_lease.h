/*
 * An upload lease lets one agent upload a module's symbols while the others wait. A thread renews
 * it for as long as the upload makes progress, so a sender that stalls or dies loses it.
 */
#pragma once

#include "agent/delivery/client.h"

typedef struct upload_lease UploadLease;

struct upload_lease_request {
	const char *module; /* in hexadecimal */
	const char *sender; /* tells this agent from all others */
	bool for_dwarf;     /* the collector has the module's names, and lacks only its DWARF */
};

/*
 * *lease stays NULL if another agent holds it, or has just sent the file. The upload must go
 * through client, and the caller may take a while to prepare it.
 */
struct error *upload_lease_take(Client *client, const struct upload_lease_request *request,
				UploadLease **lease);

/* From this call on, the lease is renewed only while bytes are being sent. */
void upload_lease_start_sending(UploadLease *lease);

/* Lets the next agent in at once, if a collector can be told. */
void upload_lease_release(UploadLease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UploadLease, upload_lease_release)
