package scenes;

import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Method;
import java.security.MessageDigest;
import java.util.function.LongUnaryOperator;
import java.util.zip.CRC32;

/**
 * Scenes SECONDS: reads the name of a method from each line of its input, repeats that for so many
 * seconds of CPU time, and prints "done".
 */
public class Scenes {
    public static volatile long sink;

    public static long spin(long rounds) {
        long value = sink;
        for (long i = 0; i < rounds; i++) value = value * 31 + (value >>> 7);
        return value;
    }

    // Methods that are little more than a prologue and an epilogue, behind both kinds of table.
    interface Step { long next(long value); }
    abstract static class Base implements Step { abstract long twice(long value); }
    static class Add extends Base {
        public long next(long value) { return value + 1; }
        long twice(long value) { return value + 2; }
    }
    static class Shift extends Base {
        public long next(long value) { return value << 1; }
        long twice(long value) { return value << 2; }
    }
    static class Flip extends Base {
        public long next(long value) { return ~value; }
        long twice(long value) { return value; }
    }
    static final Base[] STEPS = { new Add(), new Shift(), new Flip() };

    static long dispatch(Step step, Base base, long value) {
        return base.twice(step.next(value));
    }

    static void calls() {
        long value = sink;
        for (int i = 0; i < 30_000; i++)
            value = dispatch(STEPS[i % 3], STEPS[(i + 1) % 3], value);
        sink = value;
    }

    // The test keeps the methods named slow from being compiled.
    static long slowLeaf(long a, long b, long c, long d, long e, long f, long g, long h) {
        return a + h;
    }

    static long fastMiddle(long value) { return slowLeaf(value, 1, 2, 3, 4, 5, 6, 7) + 1; }

    static long slowOuter(long value) {
        for (int i = 0; i < 10_000; i++) value = fastMiddle(value);
        return value;
    }

    static void adapters() { sink = slowOuter(sink); }

    static final byte[] FROM = new byte[1 << 15], TO = new byte[1 << 15];

    static void copy(int size) { System.arraycopy(FROM, 0, TO, 0, size); }

    static void checksum() {
        CRC32 crc = new CRC32();
        crc.update(FROM);
        sink = crc.getValue();
    }

    static double sine(double angle) { return Math.sin(angle); }

    static void intrinsics() throws Exception {
        for (int i = 0; i < 600; i++) copy(FROM.length - i);
        for (int i = 0; i < 200; i++) checksum();
        for (int i = 0; i < 4000; i++) sink = (long) sine(i);
        sink = MessageDigest.getInstance("SHA-256").digest(FROM)[0];
    }

    static native long throughC(long rounds);
    static native void nothingInC();

    static long calledBack(long rounds) { return spin(rounds); }

    static void jni() {
        for (int i = 0; i < 100; i++) sink = throughC(1000);
        for (int i = 0; i < 5000; i++) nothingInC();
    }

    static long reflected(long rounds) { return spin(rounds); }

    static void reflection() throws Throwable {
        Method method = Scenes.class.getDeclaredMethod("reflected", long.class);
        MethodHandle handle = MethodHandles.lookup().findStatic(
            Scenes.class, "reflected", MethodType.methodType(long.class, long.class));
        LongUnaryOperator lambda = rounds -> reflected(rounds);
        for (int i = 0; i < 1000; i++) {
            sink = (long) method.invoke(null, 500L);
            sink = (long) handle.invokeExact(500L);
            sink = lambda.applyAsLong(500);
        }
    }

    static long recurse(int depth) { return depth == 0 ? spin(1_000_000) : recurse(depth - 1) + 1; }

    static void deep() { sink = recurse(1000); }

    static void größe_𠮷() { sink = spin(100_000); }

    static void names() { größe_𠮷(); }

    static final Object[] KEPT = new Object[1 << 16];

    static void garbage() {
        for (int i = 0; i < KEPT.length; i++) KEPT[i * 31 % KEPT.length] = new long[i % 64];
    }

    static void fail(int depth) {
        if (depth == 0) throw new IllegalStateException();
        fail(depth - 1);
    }

    static void exceptions() {
        for (int i = 0; i < 1000; i++) {
            try {
                fail(5);
            } catch (IllegalStateException expected) {
                sink++;
            }
        }
    }

    // Loading Late breaks what the compiler assumed of Early, under a frame that is running.
    static class Early { long work() { return spin(10); } }
    static class Late extends Early { long work() { return spin(20); } }
    static Early worker = new Early();
    static boolean invalidated;

    static long afterInvalidation() { return spin(100_000_000); }

    static void maybeInvalidate(boolean now) throws Exception {
        if (!now) return;
        worker = (Early) Class.forName("scenes.Scenes$Late").getDeclaredConstructor().newInstance();
        sink = afterInvalidation();
    }

    static void assuming(boolean invalidate) throws Exception {
        sink = worker.work();
        maybeInvalidate(invalidate); // deoptimised here
        sink = worker.work();
    }

    static void deoptimised() throws Exception {
        for (int i = 0; i < 3_000_000; i++) assuming(false);
        if (!invalidated) assuming(true);
        invalidated = true;
    }

    // Two classes of the same shape take turns in the same memory.
    public static class Odd implements Runnable {
        public void run() { sink = spin(3_000_000); }
    }
    public static class Two implements Runnable {
        public void run() { sink = spin(3_000_000); }
    }

    static class Loader extends ClassLoader {
        Runnable make(String name) throws Exception {
            try (InputStream file = Scenes.class.getResourceAsStream(name + ".class")) {
                byte[] bytes = file.readAllBytes();
                return (Runnable) defineClass(null, bytes, 0, bytes.length)
                    .getDeclaredConstructor().newInstance();
            }
        }
    }

    static void runOdd() throws Exception { new Loader().make("Scenes$Odd").run(); }
    static void runTwo() throws Exception { new Loader().make("Scenes$Two").run(); }

    static void unloading() throws Exception {
        runOdd();
        System.gc();
        runTwo();
        System.gc();
    }

    static void inThread() { sink = spin(20_000_000); }

    static void threads() throws Exception {
        Thread thread = new Thread(Scenes::inThread);
        thread.start();
        thread.join();
    }

    static void mounted(int depth) {
        if (depth > 0) {
            mounted(depth - 1);
            return;
        }
        for (int i = 0; i < 5; i++) {
            sink = spin(20_000);
            Thread.yield();
        }
    }

    static void virtual() throws Exception {
        Runnable task = () -> mounted(5);
        Method start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        ((Thread) start.invoke(null, task)).join();
    }

    static void sleeping() throws Exception { Thread.sleep(2); }

    static void play(String name) throws Throwable {
        switch (name) {
        case "adapters": adapters(); break;
        case "calls": calls(); break;
        case "deep": deep(); break;
        case "deoptimised": deoptimised(); break;
        case "exceptions": exceptions(); break;
        case "garbage": garbage(); break;
        case "intrinsics": intrinsics(); break;
        case "jni": jni(); break;
        case "names": names(); break;
        case "reflection": reflection(); break;
        case "sleeping": sleeping(); break;
        case "threads": threads(); break;
        case "unloading": unloading(); break;
        case "virtual": virtual(); break;
        default: throw new IllegalArgumentException(name);
        }
    }

    /** The compilers' time does not count, unless the scene itself works on other threads. */
    static long cpuTime(String scene) {
        if (!java.util.Set.of("garbage", "threads", "unloading", "virtual").contains(scene))
            return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        var system = ManagementFactory.getOperatingSystemMXBean();
        return ((com.sun.management.OperatingSystemMXBean) system).getProcessCpuTime();
    }

    public static void main(String[] arguments) throws Throwable {
        System.loadLibrary("scenes");
        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String scene; (scene = input.readLine()) != null; System.out.println("done")) {
            long end = cpuTime(scene) + (long) (Double.parseDouble(arguments[0]) * 1e9);
            do
                play(scene);
            while (cpuTime(scene) < end);
        }
    }
}
