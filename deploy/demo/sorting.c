/* For deploy/quickstart: sorts numbers in two ways, for three seconds of CPU time. */
#include <string.h>
#include <time.h>

#define COUNT 2000

static void scramble(int *numbers)
{
	for (int i = 0; i < COUNT; i++)
		numbers[i] = i * 7919 % COUNT;
}

static void bubble_sort(int *numbers)
{
	for (int end = COUNT - 1; end > 0; end--) {
		for (int i = 0; i < end; i++) {
			int number = numbers[i];
			if (number > numbers[i + 1]) {
				numbers[i] = numbers[i + 1];
				numbers[i + 1] = number;
			}
		}
	}
}

static void insertion_sort(int *numbers)
{
	for (int next = 1; next < COUNT; next++) {
		int number = numbers[next];
		int i = next;
		for (; i > 0 && numbers[i - 1] > number; i--)
			numbers[i] = numbers[i - 1];
		numbers[i] = number;
	}
}

int main(void)
{
	static int first[COUNT];
	static int second[COUNT];
	while (clock() < 3 * CLOCKS_PER_SEC) {
		scramble(first);
		scramble(second);
		bubble_sort(first);
		insertion_sort(second);
		if (memcmp(first, second, sizeof(first)) != 0)
			return 1;
	}
	return 0;
}
