/* Serves the web page's files, which the build embeds in the program. */
#include "collector/api/handlers.h"

/* Trusted Types make the browser refuse every call that would parse a string as HTML. */
static const char policy[] =
	"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
	" connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
	" require-trusted-types-for 'script'; trusted-types 'none'";

static const unsigned char html[] = {
#include "collector/api/web/index.html.inc"
};

static const unsigned char script[] = {
#include "collector/api/web/page.js.inc"
};

static const unsigned char style[] = {
#include "collector/api/web/page.css.inc"
};

static const unsigned char icon[] = {
#include "collector/api/web/icon.svg.inc"
};

static struct error *reply(Request *request, const char *type, const void *data, size_t size)
{
	request_add_reply_header(request, "Content-Security-Policy", policy);
	request_add_reply_header(request, "Referrer-Policy", "no-referrer");
	request_reply(request, 200, type, g_bytes_new_static(data, size));
	return NULL;
}

struct error *route_page(struct service *service, Request *request)
{
	return reply(request, "text/html; charset=utf-8", html, sizeof(html));
}

struct error *route_page_script(struct service *service, Request *request)
{
	return reply(request, "text/javascript; charset=utf-8", script, sizeof(script));
}

struct error *route_page_style(struct service *service, Request *request)
{
	return reply(request, "text/css; charset=utf-8", style, sizeof(style));
}

struct error *route_page_icon(struct service *service, Request *request)
{
	return reply(request, "image/svg+xml", icon, sizeof(icon));
}
