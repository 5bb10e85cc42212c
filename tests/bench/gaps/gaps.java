import java.util.Scanner;

/** See gaps.c. */
class Gaps {
    static long sumGaps(long duration) {
        long sum = 0;
        for (long last = System.nanoTime(), end = last + duration, time; last < end; last = time) {
            time = System.nanoTime();
            if (time - last > 1500 && time - last < 200000)
                sum += time - last;
        }
        return sum;
    }

    static long descend(int depth, long duration) {
        return depth > 0 ? relay(depth - 1, duration) : sumGaps(duration);
    }

    static long relay(int depth, long duration) {
        return descend(depth - 1, duration);
    }

    public static void main(String[] arguments) {
        for (Scanner input = new Scanner(System.in); input.hasNextLine();)
            System.out.println(descend(12, (long) (Double.parseDouble(input.nextLine()) * 1e9)));
    }
}
