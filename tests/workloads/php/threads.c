/* threads SCRIPT SCRIPT: in each round, runs each in a thread of a thread-safe libphp. */
#include <pthread.h>
#include <sapi/embed/php_embed.h>

static void *serve(void *script)
{
	(void)ts_resource(0);
	php_request_startup();
	zend_file_handle file;
	zend_stream_init_filename(&file, script);
	php_execute_script(&file);
	zend_destroy_file_handle(&file);
	php_request_shutdown(NULL);
	ts_free_thread();
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	if (argc != 3 || php_embed_init(0, NULL) != SUCCESS)
		return 1;
	for (char line[99]; dprintf(1, "ready\n") > 0 && fgets(line, sizeof(line), stdin);) {
		for (int i = 0; i < 2; i++)
			pthread_create(&threads[i], NULL, serve, argv[i + 1]);
		for (int i = 0; i < 2; i++)
			pthread_join(threads[i], NULL);
	}
	php_embed_shutdown();
	return 0;
}
