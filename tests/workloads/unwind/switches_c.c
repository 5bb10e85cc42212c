/* The C functions of switches.go. cgo builds them without frame pointers. */
void calledBack(void);
void c_work(void), c_calling_back(void);

__attribute__((noipa)) static void c_leaf(void)
{
	for (volatile int i = 0; i < 1000000; i++)
		continue;
}

void c_work(void)
{
	c_leaf();
	__asm__ volatile("");
}

void c_calling_back(void)
{
	calledBack();
	__asm__ volatile("");
}
