/* The code that is moved. With -DHUGE_SECTION it has a huge page's worth of the file to itself. */
#include <time.h>

#ifdef HUGE_SECTION
#define HOT __attribute__((noipa, section("hottext")))
__asm__(".pushsection hottext, \"ax\"\n.balign 0x200000\n"
	".subsection 9\n.balign 0x200000\n.popsection");
#else
#define HOT __attribute__((noipa))
#endif

HOT static void leaf(void)
{
	for (volatile int i = 0; i < 1000000; i++)
		continue;
}

void middle(void);

HOT void middle(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
		leaf();
}
