/* The native methods of Scenes.java. */
#include <jni.h>

JNIEXPORT jlong Java_scenes_Scenes_throughC(JNIEnv *env, jclass scenes, jlong rounds);
JNIEXPORT void Java_scenes_Scenes_nothingInC(JNIEnv *env, jclass scenes);

__attribute__((noinline)) static jlong spin_in_c(jlong rounds)
{
	volatile jlong sum = 0;
	for (jlong i = 0; i < rounds; i++)
		sum += i;
	return sum;
}

JNIEXPORT jlong Java_scenes_Scenes_throughC(JNIEnv *env, jclass scenes, jlong rounds)
{
	jmethodID method = (*env)->GetStaticMethodID(env, scenes, "calledBack", "(J)J");
	return (*env)->CallStaticLongMethod(env, scenes, method, rounds) ^ spin_in_c(rounds);
}

JNIEXPORT void Java_scenes_Scenes_nothingInC(JNIEnv *env, jclass scenes)
{
}
