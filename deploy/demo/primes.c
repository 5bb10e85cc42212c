/* For deploy/quickstart: counts primes in two ways, for three seconds of CPU time. */
#include <stdbool.h>
#include <string.h>
#include <time.h>

#define LIMIT 200000

static int count_by_division(void)
{
	int count = 0;
	for (int number = 2; number < LIMIT; number++) {
		int divisor = 2;
		while (divisor * divisor <= number && number % divisor)
			divisor++;
		count += divisor * divisor > number;
	}
	return count;
}

static int count_by_sieve(void)
{
	static bool composite[LIMIT];
	memset(composite, 0, sizeof(composite));
	int count = 0;
	for (int number = 2; number < LIMIT; number++) {
		if (composite[number])
			continue;
		count++;
		for (int multiple = 2 * number; multiple < LIMIT; multiple += number)
			composite[multiple] = true;
	}
	return count;
}

int main(void)
{
	while (clock() < 3 * CLOCKS_PER_SEC)
		if (count_by_division() != count_by_sieve())
			return 1;
	return 0;
}
