#include "collector/segment/cohorts.h"

#include "collector/segment/interner.h"
#include "shared/json.h"

/* One label, with a number for each member's value. 0 stands for none. */
struct label_column {
	char *name;
	GHashTable *numbers; /* by value */
	GArray *values;      /* struct member_value */
};

struct member_value {
	uint32_t member, value;
};

static void label_column_free(void *data)
{
	struct label_column *column = data;

	g_free(column->name);
	g_hash_table_unref(column->numbers);
	g_array_unref(column->values);
	g_free(column);
}

static struct label_column *label_column_new(const char *name)
{
	struct label_column *column = g_new(struct label_column, 1);

	*column =
		(struct label_column){ g_strdup(name),
				       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
				       g_array_new(false, false, sizeof(struct member_value)) };
	return column;
}

static void add_value(struct label_column *column, uint32_t member, const char *text)
{
	uint32_t value = GPOINTER_TO_UINT(g_hash_table_lookup(column->numbers, text));

	if (!value) {
		value = g_hash_table_size(column->numbers) + 1;
		g_hash_table_insert(column->numbers, g_strdup(text), GUINT_TO_POINTER(value));
	}
	g_array_append_vals(column->values, &(struct member_value){ member, value }, 1);
}

static int compare_columns(const void *first, const void *second)
{
	const struct label_column *a = *(struct label_column *const *)first;
	const struct label_column *b = *(struct label_column *const *)second;

	return (int)g_hash_table_size(a->numbers) - (int)g_hash_table_size(b->numbers)
		       ?: strcmp(a->name, b->name);
}

/* The labels with the fewest values come first. */
static GPtrArray *list_columns(const struct cohort_member *members, size_t count)
{
	GPtrArray *columns = g_ptr_array_new_with_free_func(label_column_free);
	g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);

	for (size_t i = 0; i < count; i++) {
		g_autoptr(json_t) labels = json_loads(members[i].labels, 0, NULL);
		const char *name;
		json_t *value;

		json_object_foreach(labels, name, value) {
			struct label_column *column = g_hash_table_lookup(by_name, name);

			if (!column) {
				g_ptr_array_add(columns, column = label_column_new(name));
				g_hash_table_insert(by_name, column->name, column);
			}
			add_value(column, i, json_string_value(value) ?: "");
		}
	}
	g_ptr_array_sort(columns, compare_columns);
	return columns;
}

/* Splits the cohorts by the column's values, unless that makes more than limit of them. */
static void split(struct cohort_member *members, size_t count, const struct label_column *column,
		  uint32_t limit, uint32_t *cohorts)
{
	g_autofree uint32_t *numbers = g_new0(uint32_t, count);
	g_auto(Interner) pairs = interner_new(sizeof(uint64_t));

	for (unsigned i = 0; i < column->values->len; i++) {
		struct member_value found = g_array_index(column->values, struct member_value, i);

		numbers[found.member] = found.value;
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t pair = (uint64_t)members[i].cohort << 32 | numbers[i];

		numbers[i] = interner_add(&pairs, &pair);
	}
	if (interner_count(&pairs) > limit)
		return;
	*cohorts = interner_count(&pairs);
	for (size_t i = 0; i < count; i++)
		members[i].cohort = numbers[i];
}

uint32_t cohorts_assign(struct cohort_member *members, size_t count, uint32_t limit)
{
	enum {
		COLUMNS_MAX = 64
	};
	g_autoptr(GPtrArray) columns = list_columns(members, count);
	struct label_column *events = label_column_new("");
	uint32_t cohorts = 0;

	for (size_t i = 0; i < count; i++) {
		members[i].cohort = 0;
		add_value(events, i, members[i].events);
	}
	split(members, count, events, UINT32_MAX, &cohorts);
	label_column_free(events);
	for (unsigned i = 0; i < MIN(columns->len, COLUMNS_MAX); i++)
		split(members, count, columns->pdata[i], limit, &cohorts);
	return cohorts;
}
