#include "collector/objects/s3/xml_private.h"

#include <glib.h>
#include <string.h>

enum {
	DEPTH_MAX = 16
};

struct walk {
	xml_visitor *visit;
	void *context;
	GString *root, *path, *text;
	unsigned depth;
};

static void start_element(GMarkupParseContext *parser, const char *name, const char **attributes,
			  const char **values, void *data, GError **error)
{
	struct walk *walk = data;
	g_string_truncate(walk->text, 0);
	if (++walk->depth > DEPTH_MAX)
		g_set_error_literal(error, G_MARKUP_ERROR, G_MARKUP_ERROR_PARSE, "too deep");
	else if (walk->depth == 1)
		g_string_assign(walk->root, name);
	else
		g_string_append(g_string_append_c(walk->path, '/'), name);
}

static void add_text(GMarkupParseContext *parser, const char *text, gsize size, void *data,
		     GError **error)
{
	const struct walk *walk = data;
	g_string_append_len(walk->text, text, (gssize)size);
}

static void end_element(GMarkupParseContext *parser, const char *name, void *data, GError **error)
{
	struct walk *walk = data;
	walk->visit(walk->context, walk->root->str, walk->path->str, walk->text->str);
	g_string_truncate(walk->text, 0);
	if (--walk->depth)
		g_string_truncate(walk->path, walk->path->len - strlen(name) - 1);
}

bool xml_walk(struct span xml, xml_visitor *visit, void *context)
{
	static const GMarkupParser events = { start_element, end_element, add_text };
	g_autoptr(GString) root = g_string_new(NULL);
	g_autoptr(GString) path = g_string_new(NULL);
	g_autoptr(GString) text = g_string_new(NULL);
	struct walk walk = { visit, context, root, path, text };
	g_autoptr(GMarkupParseContext) parser =
		g_markup_parse_context_new(&events, G_MARKUP_TREAT_CDATA_AS_TEXT, &walk, NULL);
	const char *bytes = (const char *)xml.data;
	return xml.size && g_utf8_validate_len(bytes, xml.size, NULL) &&
	       g_markup_parse_context_parse(parser, bytes, (gssize)xml.size, NULL) &&
	       g_markup_parse_context_end_parse(parser, NULL);
}
