/* Tells systemd how a service is doing (Type=notify). Without $NOTIFY_SOCKET these do nothing. */
#pragma once

/* The status is the line that `systemctl status` shows. Call it again when that changes. */
void supervisor_ready(const char *status);

void supervisor_stopping(void);
