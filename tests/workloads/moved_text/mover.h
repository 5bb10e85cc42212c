#pragma once

/*
 * part is "page" for the huge page around function, "text" for its segment, or "all" for its file.
 * memory is "anonymous", "mremap", "memfd", "hugetlbfs", or the path of a file to create.
 */
void move_text(void *function, const char *part, const char *memory);
