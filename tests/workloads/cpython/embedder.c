/* embedder SCRIPT...: runs a script with libpython, after it has taken many pthread keys. */
#include <Python.h>
#include <pthread.h>

int main(int argc, char **argv)
{
	pthread_key_t key;
	for (int i = 0; i < 40; i++)
		pthread_key_create(&key, NULL);
	return Py_BytesMain(argc, argv);
}
