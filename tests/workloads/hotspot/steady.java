/**
 * Spins on one thread under 15 frames, 70% in hot and 30% in cold, for so many seconds of CPU time.
 * Run it as `java steady.java 5`.
 */
public class steady {
    static long sink;

    static long hot(long value) {
        for (long i = 0; i < 70_000; i++) value = value * 31 + (value >>> 7); // hot loop
        return value;
    }

    static long cold(long value) {
        for (long i = 0; i < 30_000; i++) value = value * 31 + (value >>> 7); // cold loop
        return value;
    }

    static long descend(int depth, long value) {
        if (depth > 0)
            return descend(depth - 1, value) + 1; // descend
        value = hot(value); // call hot
        return cold(value); // call cold
    }

    public static void main(String[] arguments) {
        var clock = java.lang.management.ManagementFactory.getThreadMXBean();
        long end = clock.getCurrentThreadCpuTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        System.out.println("ready");
        while (clock.getCurrentThreadCpuTime() < end)
            sink += descend(12, sink); // main
    }
}
